"""Which line ends of a CSV end a row, found without a loop over its bytes.

A quote opens a field only at the field's start, and is text elsewhere. So of the runs of quotes, one of even length
changes nothing, an odd one at a field's start switches between inside and outside, and any other odd one leaves
the reader outside.
"""

import numpy as np

from hetcdc.formats.strings import Integers
from hetcdc.formats.tables.rows import CR, LF, BadByte, line_ends

QUOTE, _BACKSLASH = b'"\\'
_CURE = 'close it, and write a quote within a quoted field as ""'


def row_ends(delimiter: str, text: bytes, last: bool) -> Integers:
    ends = line_ends(text)
    if QUOTE not in text:
        return ends
    data, separates = np.frombuffer(text, np.uint8), np.zeros(256, np.bool_)
    separates[[LF, CR, ord(delimiter)]] = True
    quotes = np.flatnonzero(data == QUOTE)
    firsts = np.flatnonzero(np.diff(quotes, prepend=-2) != 1)
    lengths = np.diff(firsts, append=len(quotes))
    odd = np.flatnonzero(lengths & 1)
    if not len(odd):
        return ends
    starts = quotes.take(firsts.take(odd))
    switches = separates.take(data.take(starts - 1)) | (starts == 0)
    count = switches.cumsum()
    inside = np.append(False, ((count - np.maximum.accumulate(count * ~switches)) & 1).astype(np.bool_))
    runs = starts.searchsorted(ends)
    quoted = inside.take(runs)

    # Text after a closing quote is harmless in "Big" Joe. After a line end or a backslash, the quote was not one.
    afters = starts + lengths.take(odd)
    torn = inside[:-1] & (afters < len(data)) & ~separates.take(data.take(afters, mode="clip"))
    if torn.any():
        escaped = torn & (data.take(starts - 1) == _BACKSLASH)
        torn &= np.bincount(runs[quoted], minlength=len(inside))[:-1] > 0
        if (torn | escaped).any():
            run = int((torn | escaped).argmax())
            cause = 'a quote is escaped as \\", and CSV has ""' if escaped[run] else f"a quote is not closed; {_CURE}"
            raise BadByte(int(starts[run - 1]), cause)
    if last and inside[-1]:
        raise BadByte(int(starts[-1]), f"a quote is not closed; {_CURE}")
    return ends.compress(~quoted)
