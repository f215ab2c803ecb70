from pnnjax.evaluation.certification import Certification as Certification
from pnnjax.evaluation.certification import RegressionCertification as RegressionCertification
from pnnjax.evaluation.intervals import Intervals as Intervals

from .certification import certify as certify
from .complexity import estimate_rademacher as estimate_rademacher
from .complexity import exact_rademacher as exact_rademacher
from .constrained import constrained_rademacher as constrained_rademacher
from .polynomial import Polynomial as Polynomial
from .reduction import RankOneReduction as RankOneReduction
from .reduction import rank_one as rank_one
from .reduction import reduce_layer as reduce_layer
from .reduction import thinnest_layer as thinnest_layer
