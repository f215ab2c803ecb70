from . import analysis as analysis
from . import bounds as bounds
from . import constraints as constraints
from . import data as data
from . import estimators as estimators
from . import models as models
from . import norms as norms
from .api.evaluate import evaluate as evaluate
from .api.report import write_report as write_report
from .api.sweep import sweep as sweep
from .api.sweep_result import Sweep as Sweep
from .api.train import train as train
from .errors import PnnjaxError as PnnjaxError
from .errors import PnnjaxWarning as PnnjaxWarning
from .runs.config import Config as Config
from .runs.export import certify_export as certify_export
from .runs.loading import load as load
from .runs.predictor_file import load_predictor as load_predictor
from .runs.run import Run as Run
from .training.callbacks import Callback as Callback
from .training.metrics.base import Evaluation as Evaluation
from .training.metrics.base import Metric as Metric
from .training.objectives.base import Batch as Batch
from .training.objectives.base import Context as Context
from .training.objectives.base import Objective as Objective

__version__: str
