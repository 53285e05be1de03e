# The walk over containers. Plain dicts, lists and tuples are handled here; the rest by _containers.

cdef int MAX_DEPTH = _containers.MAX_DEPTH


cdef class Walk:
    cdef object visit
    cdef dict finished  # results by their node's id; None if every appearance is to be visited
    cdef list seen  # keeps those ids from being reused
    cdef list open_nodes

    cdef object leaf(self, node):
        return self.visit(node)

    cdef object child(self, node, parent, key, int depth):
        try:
            return self.step(node, depth + 1)
        except InteropError as error:
            _containers.add_step(error, parent, key)
            raise

    cdef object step(self, node, int depth):
        if self.finished is None:
            return self.expand(node, depth)
        cdef object identity = <uintptr_t><PyObject*>node
        result = self.finished.get(identity, self)
        if result is self:
            result = self.finished[identity] = self.expand(node, depth)
            self.seen.append(node)
        return result

    cdef object expand(self, node, int depth):
        cls = type(node)
        if cls is not dict and cls is not list and cls is not tuple:
            if routes_by_type.get(cls) is not None or not general().is_container(node):
                return self.leaf(node)
        for ancestor in self.open_nodes:
            if ancestor is node:
                raise _containers.cycle_error()
        if depth >= MAX_DEPTH:
            raise _containers.depth_error()
        self.open_nodes.append(node)
        if cls is dict:
            result = {key: self.child(item, node, key, depth) for key, item in (<dict>node).items()}
        elif cls is list or cls is tuple:
            result = [self.child(item, node, index, depth) for index, item in enumerate(node)]
            if cls is tuple:
                result = tuple(result)
        else:
            items = _containers.children(node)
            result = _containers.rebuild(
                node, {key: self.child(item, node, key, depth) for key, item in items.items()}
            )
        self.open_nodes.pop()
        return result

    cdef object run(self, tree, bint once):
        self.finished = {} if once else None
        self.seen, self.open_nodes = [], []
        return self.step(tree, 0)


@cython.final
cdef class ConvertingWalk(Walk):
    cdef Request request

    cdef object leaf(self, node):
        source = routes_by_type.get(type(node))
        if source is None or self.request.dtype is not None:
            return general().convert_leaf(node, self.request)
        try:
            return self.request.convert(node, <Route>source)
        except InteropError:
            # Asked only now, so that tensors do not pay for the question.
            if (<Route>source).backend.is_numeric(node):
                raise
            return node


def map_leaves(visit, tree, *, bint once=False):
    """`tree` rebuilt with `visit(leaf)` for each leaf. With `once`, repeated objects are visited once."""
    cdef Walk walk = Walk()
    walk.visit = visit
    return walk.run(tree, once)


def convert_tree(tree, Request request not None):
    cdef ConvertingWalk walk = ConvertingWalk()
    walk.request = request
    return walk.run(tree, True)
