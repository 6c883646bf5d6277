"""Calls in both directions between two processes, many at a time, over one pair of pipes."""

import itertools
import pickle
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any


class Channel:
    """What one end `ask`s, the other's `listen` answers."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._unanswered: dict[int, Future[Any]] = {}
        self._tickets, self._sending, self._ended = itertools.count(), threading.Lock(), False

    def ask(self, *arguments: Any) -> Any:
        """Raises `BrokenPipeError` if the other process has ended."""
        ticket = next(self._tickets)
        answer = self._unanswered[ticket] = Future()
        if self._ended:
            raise BrokenPipeError
        self._send(ticket, "question", arguments)
        return answer.result()

    def listen(self, answer: Callable[..., Any], at_once: int) -> None:
        """Until the other process ends."""
        pool = ThreadPoolExecutor(at_once)
        try:
            with suppress(EOFError, pickle.UnpicklingError, ValueError):
                while True:
                    ticket, kind, body = pickle.load(self._incoming)
                    if kind == "question":
                        pool.submit(self._reply, ticket, answer, body)
                    elif kind == "answer":
                        self._unanswered.pop(ticket).set_result(body)
                    else:
                        self._unanswered.pop(ticket).set_exception(body)
        finally:
            self._ended = True
            while self._unanswered:
                self._unanswered.popitem()[1].set_exception(BrokenPipeError())

    def _reply(self, ticket: int, answer: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        try:
            self._send(ticket, "answer", answer(*arguments))
        except Exception as error:
            error.add_note(traceback.format_exc())  # a traceback cannot be pickled
            with suppress(OSError, ValueError):  # the other end has gone
                self._send(ticket, "error", error)

    def _send(self, *message: Any) -> None:
        pickled = pickle.dumps(message, protocol=5)
        with self._sending:
            self._outgoing.write(pickled)
            self._outgoing.flush()
