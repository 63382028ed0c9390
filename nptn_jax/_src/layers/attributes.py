"""How a layer written as a function states what a class would state as attributes."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def with_attributes(**attributes: Any) -> Callable[[Function], Function]:
    """Sets `label`, or `num_transforms`: fixed, or a function of the layer's options."""

    def decorate(function: Function) -> Function:
        vars(function).update(attributes)
        return function

    return decorate
