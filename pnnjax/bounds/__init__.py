"""Generalization bounds as formulas on arrays, in float64 logarithms and without JAX."""

from pnnjax.bounds.counting import compression_bound, held_out_bound
from pnnjax.bounds.from_scores import ScoreCertificate, score_certificate
from pnnjax.bounds.gap import (
    error_bound,
    gap_bound,
    margin_level,
    ramp_loss,
    regression_gap_bound,
    sample_complexity,
)
from pnnjax.bounds.one_neuron import neuron_complexity, operator_norm_estimate
from pnnjax.bounds.pac_bayes import kl_inverse
from pnnjax.bounds.rademacher import (
    fourth_moment_bound,
    peeling_bound,
    printed_bound,
    rademacher_bound,
    range_bound,
    tensor_ball_bound,
    tensor_bound,
)
from pnnjax.bounds.radii import lipschitz_failures, lipschitz_threshold, log_reach, theorem_radii
from pnnjax.bounds.rates import (
    bartlett_rate,
    composition_rate,
    depth_independent_rate,
    golowich_rate,
    neyshabur_rate,
    parameter_count_rate,
    split_rate,
)
from pnnjax.bounds.result import Kind, Result, format_log
from pnnjax.bounds.sample import Sample

__all__ = [
    "Kind",
    "Result",
    "Sample",
    "ScoreCertificate",
    "bartlett_rate",
    "composition_rate",
    "compression_bound",
    "depth_independent_rate",
    "error_bound",
    "format_log",
    "fourth_moment_bound",
    "gap_bound",
    "golowich_rate",
    "held_out_bound",
    "kl_inverse",
    "lipschitz_failures",
    "lipschitz_threshold",
    "log_reach",
    "margin_level",
    "neuron_complexity",
    "neyshabur_rate",
    "operator_norm_estimate",
    "parameter_count_rate",
    "peeling_bound",
    "printed_bound",
    "rademacher_bound",
    "ramp_loss",
    "range_bound",
    "regression_gap_bound",
    "sample_complexity",
    "score_certificate",
    "split_rate",
    "tensor_ball_bound",
    "tensor_bound",
    "theorem_radii",
]
