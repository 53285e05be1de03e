"""Runs many steps in a process of its own, and reports what they left behind."""

import json

from interop.testing.suite.isolation import run_isolated

_PROGRAM = """
import ctypes, gc, json, os, sys
import numpy as np
import interop
from interop.testing.kits import kit_for

steps, size, kits = int(sys.argv[1]), int(sys.argv[2]), [kit_for(name) for name in sys.argv[3:]]
ones = np.ones(size, np.float32)


def cases(source, target):
    wrapped = interop.wrap(lambda x: [x * x * x], target.name, out=lambda x: [x])
    module = __import__(source.name)
    x, seed = source.make(ones), source.make(ones)

    def fresh():
        return x.detach() if hasattr(x, "detach") else x

    def forward_only(fn):
        if source.name == "jax":
            return module.vjp(fn, x)
        if source.name == "tensorflow":
            with module.GradientTape() as tape:
                tape.watch(x)
                return fn(x)
        leaf = fresh()
        setattr(leaf, *(("requires_grad", True) if source.name == "torch" else ("stop_gradient", False)))
        return fn(leaf)

    forms = {"eager": wrapped}
    if source.name in ("jax", "tensorflow"):
        forms["compiled"] = (module.jit if source.name == "jax" else module.function)(wrapped)
    for form, fn in forms.items():
        yield f"{form} with backward", lambda: source._pull(fn, [fresh()], [seed])
        yield f"{form} forward only", lambda: forward_only(fn)


def measure():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # freed pages stay resident by chance, and would count as growth
    with open("/proc/self/statm") as status:
        resident, mapped = map(int, status.read().split()[1:3])
    return (resident - mapped) * os.sysconf("SC_PAGE_SIZE"), sys.getallocatedblocks()


report = {}
gc.freeze()
for source in kits:
    for target in kits:
        for name, step in cases(source, target) if source is not target else ():
            # In the long run, this fills the 1,024 random states that a compiled call keeps at most.
            for _ in range(max(20, steps // 9)):
                step()
            before = measure()
            for _ in range(steps):
                step()
            report[f"{source} calls {target}, {name}"] = [(b - a) / steps for a, b in zip(before, measure())]
print(json.dumps(report))
"""


def growth_per_step(steps, size, names, **options):
    """For each case, the bytes of resident memory and the Python objects that a step adds."""
    return json.loads(
        run_isolated(_PROGRAM, str(steps), str(size), *names, env={"OMP_NUM_THREADS": "1"}, **options)
    )
