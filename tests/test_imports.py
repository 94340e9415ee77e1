"""The modules form no import cycle, even with late imports and `TYPE_CHECKING` imports counted."""

import graphlib

import grimp


def test_modules_have_no_cycle():
    graph = grimp.build_graph("rosenblatt", cache_dir=None)
    dependencies = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # static_order raises CycleError, which names the modules of a cycle.
    order = list(graphlib.TopologicalSorter(dependencies).static_order())
    assert order.index("rosenblatt.core.runtime.jit") < order.index("rosenblatt.cli")
