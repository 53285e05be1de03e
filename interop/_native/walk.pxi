# The engine of the walk over containers. interop._trees.walk says what a container is.

cdef int MAX_DEPTH = errors.MAX_DEPTH

cdef enum:
    FEW_FIELDS = 16


cdef class Walk:
    """Rebuilds a tree from the leaves up. It refuses cycles and deep nesting, and gives errors their path.

    A subclass defines `children`, `leaf`, `rebuild` and `step_name`.
    """

    cdef bint opens_builtins  # plain dicts, lists and tuples are walked without asking the subclass
    cdef readonly Request request  # if set, it converts tensors of known types without asking the subclass
    cdef public object passed  # the leaves that a conversion left as they were, if any
    cdef dict finished  # results by their node's id; None if every appearance is to be visited
    cdef list seen  # keeps those ids from being reused
    cdef list parents, keys
    cdef readonly object root

    def run(self, tree, *, bint opens_builtins=False, bint once=False):
        return self.start(tree, opens_builtins, once)

    cdef object start(self, tree, bint opens_builtins, bint once):
        self.opens_builtins, self.finished = opens_builtins, {} if once else None
        self.seen, self.parents, self.keys, self.root = [], [], [], tree
        return self.step(tree)

    def visits_again(self, node):
        """Whether a node that has appeared before gets a result of its own, although the walk is `once`."""
        return False

    def path(self):
        """Of the node that the subclass is being asked about."""
        return "".join(map(self.step_name, self.parents, self.keys))

    def steps(self):
        """Each container on the way to that node, with the key that leads on from it."""
        return list(zip(self.parents or (), self.keys or ()))

    cdef object child(self, node, key):
        self.keys[-1] = key
        try:
            return self.step(node)
        except InteropError as error:
            error.path = self.step_name(self.parents.pop(), key) + error.path
            raise

    cdef object step(self, node):
        if self.finished is None:
            return self.expand(node)
        if self.request is not None and self.opens_builtins and is_plain_value(node):
            return node
        cdef object key = identity(node)
        result = self.finished.get(key, self)
        if result is self:
            result = self.finished[key] = self.expand(node)
            self.seen.append(node)
        elif self.visits_again(node):
            return self.expand(node)
        return result

    cdef object expand(self, node):
        cls, items = type(node), None
        if not (self.opens_builtins and (cls is dict or cls is list or cls is tuple)):
            source = backends_by_type.get(cls) if self.opens_builtins else None
            if source is not None:
                return self.leaf(node) if self.request is None else convert_leaf(node, source, self.request)
            items = self.children(node)
            if items is None:
                return self.leaf(node)
        for ancestor in self.parents:
            if ancestor is node:
                raise errors.cycle_error()
        if len(self.parents) >= MAX_DEPTH:
            raise errors.depth_error()
        self.parents.append(node)
        self.keys.append(None)
        if items is not None or cls is dict:
            result = {key: self.child(item, key) for key, item in (<dict>node if items is None else items).items()}
        else:
            result = [self.child(item, index) for index, item in enumerate(node)]
        del self.parents[-1], self.keys[-1]
        return self.rebuild(node, result) if items is not None else tuple(result) if cls is tuple else result


cdef inline bint is_plain_value(node) noexcept:
    return node is None or type(node) in (str, int, float, bool)


cdef object convert_leaf(node, LoadedBackend source, Request request):
    try:
        if request.number < 0:
            return request.convert(node, source)
        return request.for_dtype(source.dtype_of(node)).convert(node, source)
    except InteropError:
        # Asked only now, so that tensors do not pay for the question.
        if source.adapter.is_numeric(node):
            raise
        return node


cdef dict convert_fields(dict fields, Request request):
    """A few distinct tensors and plain values by name, as most batches are, need no walk. Else None."""
    cdef PyObject* tensors[FEW_FIELDS]
    cdef int count = 0, index
    if len(fields) > FEW_FIELDS or request.numbers:
        return None
    cdef dict result = fields.copy()  # which no other thread can change
    for node in result.values():
        if not is_plain_value(node):
            for index in range(count):
                if tensors[index] == <PyObject*>node:
                    return None
            if count == FEW_FIELDS or type(node) not in backends_by_type:
                return None
            tensors[count] = <PyObject*>node
            count += 1
    for key, node in result.items():
        try:
            if not is_plain_value(node):
                if (source := backends_by_type.get(type(node))) is None:  # a backend was registered meanwhile
                    return None
                result[key] = convert_leaf(node, source, request)
        except InteropError as error:
            error.path = f"[{key!r}]{error.path}"
            raise
    return result
