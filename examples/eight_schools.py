"""A hierarchical model, sampled by nutpie's NUTS from a compiled log-density.

Run `python examples/eight_schools.py`. It prints the posterior and draws it in eight_schools.png.
"""

import numpy as np
import nutpie
from matplotlib.figure import Figure
from nutpie.compiled_pyfunc import from_pyfunc

import fastad
from fastad.distributions import HalfCauchy, Normal, biject_to

# What coaching added to test scores in eight schools, with standard errors. The figures are those
# of Rubin (1981), "Estimation in parallel randomized experiments", rounded as in posteriordb.
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

# The schools' true effects lie about `mu` with the spread `tau`, each `z` spreads away.
PRIORS = {
    "mu": Normal(np.array(0.0), 5),
    "tau": HalfCauchy(np.array(5.0)),
    "z": Normal(np.zeros(len(EFFECTS)), 1),
}
SIZES = [prior.batch_shape.numel() for prior in PRIORS.values()]


def constrained(position):
    """The parameters at an unconstrained position, and the prior's log-density of that position."""
    values, log_prior = {}, 0
    for (name, prior), piece in zip(PRIORS.items(), position.split(SIZES), strict=True):
        transform, free = biject_to(prior.support), piece.reshape(prior.batch_shape)
        value = values[name] = transform(free)
        log_prior += (prior.log_prob(value) + transform.log_abs_det_jacobian(free, value)).sum()
    values["theta"] = values["mu"] + values["tau"] * values["z"]
    return values, log_prior


@fastad.compile
@fastad.value_and_grad
def log_density(position):
    values, log_prior = constrained(position)
    # A diverging trajectory may overflow, which the sampler should reject and not die of.
    likelihood = Normal(values["theta"], ERRORS, validate_args=False)
    return log_prior + likelihood.log_prob(EFFECTS).sum()


@fastad.compile
def parameters(position):
    return constrained(position)[0]


def posterior(draws=1000, chains=4, seed=1):
    """The draws of each parameter, with the chains joined along the first axis."""
    example = parameters(np.zeros(sum(SIZES)))
    model = from_pyfunc(
        sum(SIZES),
        make_logp_fn=lambda: log_density,
        make_expand_fn=lambda *seeds: parameters,
        expanded_dtypes=[each.dtype for each in example.values()],
        expanded_shapes=[each.shape for each in example.values()],
        expanded_names=list(example),
    )
    trace = nutpie.sample(model, draws=draws, chains=chains, cores=1, seed=seed, target_accept=0.95)
    return {name: np.concatenate(trace.posterior[name].values) for name in example}


def plot(draws, path):
    figure = Figure((12, 3.5), layout="constrained")
    schools, *others = figure.subplots(1, 3, width_ratios=[2, 1, 1])
    places, theta = 1 + np.arange(len(EFFECTS)), draws["theta"]
    schools.errorbar(places - 0.1, EFFECTS, ERRORS, fmt="o", color="gray", label="alone")
    schools.errorbar(places + 0.1, theta.mean(0), theta.std(0), fmt="o", label="pooled")
    schools.set(xlabel="school", ylabel="effect of coaching")
    schools.legend()
    for axes, name in zip(others, ("mu", "tau"), strict=True):
        axes.hist(draws[name], 50, range=np.quantile(draws[name], [0.001, 0.999]), density=True)
        axes.set(xlabel=name, yticks=[])
    figure.savefig(path)


if __name__ == "__main__":
    draws = posterior()
    schools = {f"theta[{i}]": each for i, each in enumerate(draws["theta"].T, 1)}
    for name, column in {"mu": draws["mu"], "tau": draws["tau"], **schools}.items():
        print(f"{name:9} {column.mean():5.2f} +- {column.std():.2f}")
    plot(draws, "eight_schools.png")
    print("Saved the plot to eight_schools.png")
