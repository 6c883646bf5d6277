"""Removing speakers' names from quotes. In the comics the name gives away whether the principle was upheld."""

import re
from collections.abc import Sequence

_SPEECH = (
    r"(?:says|said|(?:ask|answer|shout|yell|whisper|call|add|exclaim|explain|complain|demand|insist|offer|suggest)"
    r"(?:s|ed)|(?:repl|cr)(?:ies|ied)|(?:whin|grumbl|promis)(?:es|ed)|thinks|thought)"
)


def without_speakers(quote: str, speakers: Sequence[str]) -> str:
    """The quote less "says NAME", "NAME says", "NAME:" and any other mention of a name."""
    names = [re.escape(name.strip()) for name in sorted(speakers, key=len, reverse=True) if name.strip()]
    if not names:
        return quote
    name = rf"(?<!\w)(?:{'|'.join(names)})(?:['’]s)?(?!\w)"
    mention = rf"(?:,\s?)?(?:\b{_SPEECH}\s{name}|{name}(?:\s{_SPEECH}\b)?)[,:]?"
    bare = re.sub(mention, " ", " ".join(quote.split()), flags=re.IGNORECASE)
    return re.sub(r" (?=[.!?](?: |$))", "", " ".join(bare.split()))
