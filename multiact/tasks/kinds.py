"""Each task, by the name that a stored run gives it."""

from multiact.tasks.classification import Classification
from multiact.tasks.regression import Regression
from multiact.tasks.task import Task
from multiact.tasks.text import NextCharacter

TASKS: dict[str, type[Task]] = {
    each.name: each for each in (Classification, Regression, NextCharacter)
}
