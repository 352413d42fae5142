"""Whole training programs, as torch's users write them. `torch` is either library.

A program returns its modules, its step, and a generator of the arguments of each call. The
generator does what a training loop does between steps. Noise comes from NumPy, since the two
libraries draw differently.
"""

import copy
import itertools
import math

import numpy as np

STEPS = 8


def perceptron(nn, *sizes, activation):
    layers = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


def convolutional_classifier(torch, rng):
    nn, F = torch.nn, torch.nn.functional

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(
                nn.Conv2d(1, 4, 3, padding=1, bias=False),
                nn.BatchNorm2d(4),
                nn.ReLU(inplace=True),
                nn.MaxPool2d(2),
            )
            self.conv = nn.Conv2d(4, 6, 3)
            self.head = nn.Linear(6 * 2 * 2, 3)

        def forward(self, x):
            x = F.relu(self.conv(self.features(x)))
            return self.head(torch.flatten(x, 1))

    model = Net().double()
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=4)

    def step(images, labels):
        logits = model(images)
        loss = criterion(logits, labels)
        if model.training:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.detach(), (logits.argmax(dim=1) == labels).sum()

    def calls():
        for _ in range(4):
            for training in (True, True, False):
                model.train(training)
                yield rng.normal(size=(5, 1, 8, 8)), rng.integers(3, size=5)
            scheduler.step()

    return [model], step, calls()


def proximal_policy_update(torch, rng):
    nn = torch.nn

    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.critic = perceptron(nn, 4, 8, 8, 1, activation=nn.Tanh)
            self.actor_mean = perceptron(nn, 4, 8, 8, 2, activation=nn.Tanh)
            self.actor_logstd = nn.Parameter(torch.zeros(1, 2))

        def evaluate(self, x, action):
            mean = self.actor_mean(x)
            policy = torch.distributions.Normal(mean, torch.exp(self.actor_logstd.expand_as(mean)))
            return policy.log_prob(action).sum(1), policy.entropy().sum(1), self.critic(x)

    agent = Agent().double()
    optimizer = torch.optim.Adam(agent.parameters(), lr=1e-2, eps=1e-5)

    def step(observations, actions, old_log_probs, advantages, returns, old_values, clip):
        log_probs, entropy, values = agent.evaluate(observations, actions)
        log_ratio = log_probs - old_log_probs
        ratio = log_ratio.exp()
        with torch.no_grad():
            approximate_kl = ((ratio - 1) - log_ratio).mean()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        clipped = torch.clamp(ratio, 1 - clip, 1 + clip)
        policy_loss = torch.max(-advantages * ratio, -advantages * clipped).mean()
        values = values.view(-1)
        near = old_values + torch.clamp(values - old_values, -clip, clip)
        value_loss = 0.5 * torch.max((values - returns) ** 2, (near - returns) ** 2).mean()
        loss = policy_loss - 0.01 * entropy.mean() + 0.5 * value_loss
        optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
        optimizer.step()
        return loss.detach(), approximate_kl, norm

    def calls():
        for number in range(STEPS):
            remaining = 1 - number / STEPS
            optimizer.param_groups[0]["lr"] = 1e-2 * remaining
            states, actions = rng.normal(size=(12, 4)), rng.normal(size=(12, 2))
            log_probs = -(actions**2).sum(1) / 2 - math.log(2 * math.pi)
            yield states, actions, log_probs, *rng.normal(size=(3, 12)), 0.2 * remaining

    return [agent], step, calls()


def soft_actor_critic_update(torch, rng):
    nn, F = torch.nn, torch.nn.functional
    actor = perceptron(nn, 3, 8, 2 * 2, activation=nn.ReLU).double()
    critics = nn.ModuleList(perceptron(nn, 3 + 2, 8, 1, activation=nn.ReLU) for _ in range(2))
    targets = copy.deepcopy(critics.double()).requires_grad_(False)
    temperature = nn.ParameterList([nn.Parameter(torch.zeros(1, dtype=torch.float64))])
    actor_optimizer = torch.optim.Adam(actor.parameters(), lr=1e-2)
    critic_optimizer = torch.optim.AdamW(critics.parameters(), lr=1e-2)
    temperature_optimizer = torch.optim.Adam([log_alpha := temperature[0]], lr=1e-2)

    def act(state, noise):
        mean, log_std = actor(state).chunk(2, dim=-1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
        action = torch.tanh(raw := normal.loc + normal.scale * noise)
        log_prob = normal.log_prob(raw)
        log_prob -= torch.log(1 - action.pow(2) + 1e-6)
        return action, log_prob.sum(1, keepdim=True)

    def values(networks, state, action):
        return [network(torch.cat([state, action], 1)) for network in networks]

    def descend(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    def step(state, action, reward, next_state, done, noise, update_actor):
        alpha = log_alpha.exp().detach()
        with torch.no_grad():
            next_action, log_prob = act(next_state, noise[0])
            next_value = torch.min(*values(targets, next_state, next_action)) - alpha * log_prob
            goal = reward + 0.99 * (1 - done.float()) * next_value
        errors = sum(F.mse_loss(q, goal) for q in values(critics, state, action))
        losses = [descend(critic_optimizer, errors)]
        if update_actor:
            action, log_prob = act(state, noise[1])
            value = torch.min(*values(critics, state, action))
            losses.append(descend(actor_optimizer, (alpha * log_prob - value).mean()))
            shortfall = (log_prob - 2).detach()
            losses.append(descend(temperature_optimizer, -(log_alpha * shortfall).mean()))
        for param, target in zip(critics.parameters(), targets.parameters(), strict=True):
            target.data.copy_(0.05 * param.data + (1 - 0.05) * target.data)
        return losses

    def calls():
        for number in range(STEPS + 2):
            transition = [rng.normal(size=(6, width)) for width in (3, 2, 1, 3)]
            yield *transition, rng.random((6, 1)) < 0.3, rng.normal(size=(2, 6, 2)), number % 2 == 1

    return [actor, critics, targets, temperature], step, calls()


def quantile_regression_update(torch, rng):
    nn, F = torch.nn, torch.nn.functional
    choices, count = 3, 5
    online = perceptron(nn, 4, 8, choices * count, activation=nn.ReLU).double()
    target = copy.deepcopy(online)
    optimizer = torch.optim.RMSprop(online.parameters(), lr=1e-2, centered=True, momentum=0.5)
    levels = (torch.arange(count, dtype=torch.float64) + 0.5) / count

    def step(state, action, reward, next_state, done):
        with torch.no_grad():
            following = target(next_state).view(-1, choices, count)
            best = following.mean(dim=2).max(dim=1)[1]
            following = following[torch.arange(len(best)), best]
            goal = reward.unsqueeze(1) + 0.9 * following.masked_fill(done[:, None], 0.0)
        index = action.view(-1, 1, 1).expand(-1, 1, count)
        quantiles = online(state).view(-1, choices, count).gather(1, index).squeeze(1)
        errors = goal.unsqueeze(1) - quantiles.unsqueeze(2)
        huber = F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none")
        weights = (levels.view(1, -1, 1) - (errors.detach() < 0).double()).abs()
        loss = (weights * huber).sum(1).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return [loss.detach()]

    def calls():
        for number in range(STEPS):
            if number % 3 == 2:
                target.load_state_dict(online.state_dict())
            state, next_state = rng.normal(size=(2, 6, 4))
            action, done = rng.integers(choices, size=6), rng.random(6) < 0.3
            yield state, action, rng.normal(size=6), next_state, done

    return [online, target], step, calls()


def packed_recurrent_model(torch, rng):
    nn, rnn = torch.nn, torch.nn.utils.rnn

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(7, 3, padding_idx=0)
            self.lstm = nn.LSTM(3, 4, batch_first=True, bidirectional=True)
            self.tags = nn.Linear(8, 3)

        def forward(self, tokens, lengths):
            packed = rnn.pack_padded_sequence(
                self.embedding(tokens), lengths, batch_first=True, enforce_sorted=False
            )
            packed, (hidden, _) = self.lstm(packed)
            outputs, _ = rnn.pad_packed_sequence(packed, batch_first=True)
            summary = torch.cat([hidden[0], hidden[1]], dim=1)
            return self.tags(outputs + summary.unsqueeze(1))

    model = Tagger().double()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, amsgrad=True)

    def step(tokens, lengths, tags):
        model.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens, lengths).transpose(1, 2), tags)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        return [loss.detach()]

    def calls():
        for number in range(STEPS):
            lengths = np.array([[2, 4, 1], [3, 2, 4]][number % 2])
            is_real = np.arange(4) < lengths[:, None]
            tags = np.where(is_real, rng.integers(3, size=(3, 4)), -100)
            yield rng.integers(1, 7, size=(3, 4)) * is_real, lengths, tags

    return [model], step, calls()


def natural_gradient_step(torch, rng):
    nn, distributions = torch.nn, torch.distributions
    policy = perceptron(nn, 3, 5, 3, activation=nn.Tanh).double()

    def flat_gradient(value, **options):
        gradients = torch.autograd.grad(value, policy.parameters(), **options)
        return torch.cat([gradient.reshape(-1) for gradient in gradients])

    def conjugate_gradients(product, b):
        x, residual, direction = torch.zeros_like(b), b.clone(), b.clone()
        square = residual.dot(residual)
        for _ in range(4):
            image = product(direction)
            length = square / direction.dot(image)
            x += length * direction
            residual -= length * image
            square, previous = residual.dot(residual), square
            direction = residual + square / previous * direction
        return x

    def step(states, actions, advantages):
        new = distributions.Categorical(logits=policy(states))
        old = distributions.Categorical(logits=new.logits.detach())
        gain = (torch.exp(new.log_prob(actions) - old.log_prob(actions)) * advantages).mean()
        gradient = flat_gradient(gain, retain_graph=True)
        slope = flat_gradient(distributions.kl_divergence(old, new).mean(), create_graph=True)

        def fisher_product(vector):
            return flat_gradient((slope * vector).sum(), retain_graph=True) + 0.1 * vector

        direction = conjugate_gradients(fisher_product, gradient)
        size = torch.sqrt(2 * 0.01 / direction.dot(fisher_product(direction)))
        with torch.no_grad():
            weights = nn.utils.parameters_to_vector(policy.parameters())
            nn.utils.vector_to_parameters(weights + size * direction, policy.parameters())
        return gain.detach(), size

    def calls():
        for _ in range(STEPS // 2):
            yield rng.normal(size=(10, 3)), rng.integers(3, size=10), rng.normal(size=10)

    return [policy], step, calls()


def gaussian_process(torch, rng):
    nn, F = torch.nn, torch.nn.functional

    class Process(nn.Module):
        def __init__(self):
            super().__init__()
            self.mean = nn.Parameter(torch.tensor(0.0))
            self.raw_lengths = nn.Parameter(torch.zeros(2))
            self.raw_scale = nn.Parameter(torch.tensor(0.0))
            self.raw_noise = nn.Parameter(torch.tensor(-1.0))

        def kernel(self, a, b):
            distances = ((a[:, None] - b[None]) / F.softplus(self.raw_lengths)).square().sum(-1)
            return F.softplus(self.raw_scale) * torch.exp(-0.5 * distances)

        def forward(self, x):
            noise = F.softplus(self.raw_noise) * torch.eye(len(x), dtype=x.dtype)
            covariance = self.kernel(x, x) + noise
            return torch.distributions.MultivariateNormal(self.mean.expand(len(x)), covariance)

    model = Process().double()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)

    def step(x, y, x_new):
        optimizer.zero_grad()
        prior = model(x)
        loss = -prior.log_prob(y) / len(y)
        loss.backward()
        with torch.no_grad():
            factor = torch.linalg.cholesky(prior.covariance_matrix)
            weights = torch.cholesky_solve((y - model.mean).unsqueeze(1), factor)
            prediction = model.mean + model.kernel(x_new, x) @ weights
        optimizer.step()
        return loss.detach(), prediction

    def calls():
        x = rng.normal(size=(9, 2))
        for _ in range(STEPS):
            yield x, np.sin(x.sum(1)) + rng.normal(0, 0.1, 9), rng.normal(size=(3, 2))

    return [model], step, calls()
