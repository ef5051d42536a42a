"""Wrappers that pass every call to a real network or arm until a test gives them a fault."""

import threading
from dataclasses import replace

import numpy as np

from tests.support.waiting import PATIENCE_S

SECRET = "text that must stay in the log"


class Gate:
    """Holds whoever reaches it until it is opened."""

    def __init__(self):
        self._reached, self._opened = threading.Event(), threading.Event()

    def hold(self):
        self._reached.set()
        self._opened.wait(PATIENCE_S)

    def wait_until_reached(self):
        assert self._reached.wait(PATIENCE_S), "nothing reached the gate"

    def open(self):
        self._opened.set()

    @property
    def holding(self):
        return self._reached.is_set() and not self._opened.is_set()


def raise_secret(*_):
    raise RuntimeError(SECRET)


class Panic(BaseException):
    """What a panic in native code raises."""


def panic(*_):
    raise Panic


class FaultyNetwork:
    """A fault applies to the pairs that hold `word`, or to all. `calls` has each call's pairs, as text."""

    def __init__(self, model):
        self._network, self._tokenizer = model.network, model.encoder.tokenizer
        self.info, self.batch_tokens = model.network.info, model.network.batch_tokens
        self.model = replace(model, network=self)
        self.calls, self.gate = [], Gate()
        self._word, self._fault = "", lambda result: result

    def fail(self, word="", how=raise_secret):
        self._word, self._fault = word, how

    def give(self, logit, word=""):
        self._word, self._fault = word, lambda result: np.full_like(result, logit)

    def block(self, word=""):
        self._word, self._fault = word, lambda result: self.gate.hold() or result
        return self.gate

    def heal(self):
        self._fault = lambda result: result

    def run(self, inputs):
        texts = [self._tokenizer.decode(one.ids.tolist(), skip_special_tokens=False) for one in inputs]
        self.calls.append(texts)
        results = zip(texts, self._network.run(inputs), strict=True)
        return [self._fault(result) if self._word in text else result for text, result in results]


class FaultyArm:
    def __init__(self, arm):
        self._arm, self._fault = arm, lambda: None
        self.gate = Gate()

    def fail(self):
        self._fault = raise_secret

    def block(self):
        self._fault = self.gate.hold
        return self.gate

    def heal(self):
        self._fault = lambda: None

    def search(self, query, depth, where):
        self._fault()
        return self._arm.search(query, depth, where)

    def __getattr__(self, name):
        return getattr(self._arm, name)


class Faults:
    """Wrapped copies of two rerankers and an index. The originals are untouched."""

    def __init__(self, cheap, strong, index):
        self.cheap, self.strong = FaultyNetwork(cheap), FaultyNetwork(strong)
        self.arms = {name: FaultyArm(arm) for name, arm in index.arms.items()}
        self.index = replace(index, arms=self.arms)

    def release(self):
        for wrapper in (self.cheap, self.strong, *self.arms.values()):
            wrapper.gate.open()
