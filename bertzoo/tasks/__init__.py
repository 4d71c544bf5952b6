"""One model class a task. `bertzoo.presets.load` makes them."""

from bertzoo.tasks.backbone import Backbone
from bertzoo.tasks.classification import Classification
from bertzoo.tasks.embedding import Embedding
from bertzoo.tasks.generation import Generation
from bertzoo.tasks.multiple_choice import MultipleChoice
from bertzoo.tasks.pretraining import Pretraining
from bertzoo.tasks.question_answering import QuestionAnswering
from bertzoo.tasks.regression import Regression
from bertzoo.tasks.replaced_tokens import ReplacedTokens
from bertzoo.tasks.siamese import Siamese
from bertzoo.tasks.tagging import Tagging
from bertzoo.tasks.task import TASKS, Task

__all__ = [
    "TASKS",
    "Backbone",
    "Classification",
    "Embedding",
    "Generation",
    "MultipleChoice",
    "Pretraining",
    "QuestionAnswering",
    "Regression",
    "ReplacedTokens",
    "Siamese",
    "Tagging",
    "Task",
]
