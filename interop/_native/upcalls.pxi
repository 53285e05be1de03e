# All that the core asks of the layers above it.


@cython.final
cdef class Upcalls:
    """Made once, by the planner. _core.pyi gives the type of each."""

    cdef object read_request, with_options, run_plan, convert_other, converting, note_narrowing, download, shields

    def __init__(self, *, read_request, with_options, run_plan, convert_other, converting, note_narrowing, download,
                 shields):
        self.read_request, self.run_plan, self.convert_other = read_request, run_plan, convert_other
        self.converting, self.note_narrowing = converting, note_narrowing
        self.download, self.shields, self.with_options = download, shields, with_options

    def install(self):
        installed[0] = self


cdef list installed = [None]  # unlike a C variable, a list can be set while other threads read it
cdef object load_planner


def load_planner_by(function):
    """`function` makes the planner install itself. It is called on first need, so the import stays light."""
    global load_planner
    load_planner = function


cdef inline Upcalls upcalls():
    if installed[0] is None:
        load_planner()
    return <Upcalls>installed[0]
