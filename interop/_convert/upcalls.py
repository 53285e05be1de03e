"""Gives the compiled core the functions to which it hands whatever it does not do by itself."""

from interop._convert.leaves import Converting, convert_other
from interop._convert.narrowing import note_narrowing
from interop._convert.planner import run_plan
from interop._convert.request import read_request, with_options
from interop._core import Upcalls
from interop._protocol.producers import download
from interop._protocol.shields import Shielded

UPCALLS = Upcalls(
    read_request=read_request,
    with_options=with_options,
    run_plan=run_plan,
    convert_other=convert_other,
    converting=Converting,
    note_narrowing=note_narrowing,
    download=download,
    shields=Shielded(lambda function, args, kwargs: function(*args, **kwargs)),
)
