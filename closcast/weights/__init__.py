"""Weights that follow a trainer: numbered versions of some tensors, for replicas that come and go.

A version is an `image` of the tensors, and travels as a `parcel`: whole, or as a step from the
version before. Each subscriber tells the publisher what it holds, over a TCP `channel`. From that
the `roster` decides who is sent what, and each such `transfer` is one stream of the agents'
transport, to just those subscribers.
"""

from closcast.weights.publisher import Publisher
from closcast.weights.subscriber import Subscriber

__all__ = ["Publisher", "Subscriber"]
