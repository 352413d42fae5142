"""Learn to balance Gymnasium's CartPole by proximal policy optimisation (PPO).

It is a torch program, but for the import and the compiled steps.
"""

import argparse

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import fastad as torch
from fastad import nn
from fastad.distributions import Categorical

ENVIRONMENTS, HORIZON, ROUNDS = 16, 64, 150  # a round plays HORIZON steps in each environment
EPOCHS, BATCH, LEARNING_RATE = 10, 256, 1e-3
DISCOUNT, TRACE_DECAY, CLIP = 0.98, 0.9, 0.2


def network(outputs):
    layers = nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    return nn.Sequential(*layers)


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = network(2), network(1)
        self.optimizer = torch.optim.Adam(self.parameters(), lr=LEARNING_RATE, eps=1e-5)

    @torch.compile
    @torch.no_grad()
    def act(self, states):
        policy = Categorical(logits=self.actor(states))
        actions = policy.sample()
        return actions, policy.log_prob(actions)

    @torch.compile
    @torch.no_grad()
    def value(self, states):
        return self.critic(states).squeeze(-1)

    @torch.compile
    def update(self, states, actions, old_log_probs, advantages, targets):
        """Forward, backward, clipping and Adam: one native replay."""
        ratio = (Categorical(logits=self.actor(states)).log_prob(actions) - old_log_probs).exp()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        gain = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()
        error = nn.functional.mse_loss(self.critic(states).squeeze(-1), targets)
        self.optimizer.zero_grad()
        (0.5 * error - gain).backward()
        nn.utils.clip_grad_norm_(self.parameters(), 0.5)
        self.optimizer.step()


def play(agent, environments, state, returns):
    """HORIZON steps of experience, and the state after. Finished episodes add to `returns`."""
    steps = []
    for _ in range(HORIZON):
        action, log_prob = agent.act(state)
        following, reward, fell, timed_out, info = environments.step(action)
        ended, reached = fell | timed_out, following.copy()
        if ended.any():  # those environments have already started again
            reached[ended] = np.stack(info["final_obs"][ended])
            returns.extend(info["final_info"]["episode"]["r"][ended])
        steps.append((state, action, log_prob, reward.astype(np.float32), reached, fell, ended))
        state = following
    return [np.stack(column) for column in zip(*steps, strict=True)], state


def learn(agent, rng, states, actions, log_probs, rewards, reached, fell, ended):
    values = agent.value(states)
    advantages = rewards + DISCOUNT * agent.value(reached) * ~fell - values
    for t in reversed(range(HORIZON - 1)):  # generalised advantage estimation
        advantages[t] += DISCOUNT * TRACE_DECAY * advantages[t + 1] * ~ended[t]
    columns = states, actions, log_probs, advantages, advantages + values
    columns = [np.concatenate(column) for column in columns]
    for _ in range(EPOCHS):
        for batch in rng.permutation(HORIZON * ENVIRONMENTS).reshape(-1, BATCH):
            agent.update(*(column[batch] for column in columns))


def train(seed, rounds=ROUNDS):
    """The agent, and the return of each episode that it played. The best possible is 500."""
    torch.manual_seed(seed)
    agent, rng, returns = Agent(), np.random.default_rng(seed), []
    schedule = torch.optim.lr_scheduler.LinearLR(agent.optimizer, 1.0, 0.0, total_iters=rounds)
    environments = gymnasium.make_vec(
        "CartPole-v1",
        ENVIRONMENTS,
        vectorization_mode="sync",
        vector_kwargs={"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP},
        wrappers=[gymnasium.wrappers.RecordEpisodeStatistics],
    )
    state, _ = environments.reset(seed=seed)
    for _ in (progress := trange(rounds, desc="training", unit="round")):
        experience, state = play(agent, environments, state, returns)
        learn(agent, rng, *experience)
        schedule.step()
        progress.set_postfix(mean_return=f"{np.mean(returns[-20:]):.0f}", refresh=False)
    environments.close()
    return agent, returns


def plot(returns, path):
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.plot(np.cumsum(returns), returns, ".", alpha=0.5)  # each step earns a reward of 1
    axes.set(title="PPO on CartPole-v1", xlabel="steps played", ylabel="return of an episode")
    figure.savefig(path)
    plt.close(figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="cartpole.png", metavar="FILE")
    options = parser.parse_args()
    _, returns = train(options.seed)
    plot(returns, options.plot)
    print(f"Mean return of the last 20 episodes: {np.mean(returns[-20:]):.0f} of 500")
    print(f"Saved the plot to {options.plot}")
