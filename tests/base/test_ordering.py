"""Orders of graphs, against their recursive definition."""

from batonvm.base.ordering import finishing_order
from hypothesis import given
from hypothesis import strategies as st

NODES = st.lists(st.integers(0, 7), max_size=4)


@given(st.lists(NODES, min_size=8, max_size=8), NODES, NODES)
def test_nodes_finish_as_in_a_recursive_search(edges, roots, skipped):
    seen, expected = set(skipped), []

    def search(nodes):
        for node in nodes:
            if node not in seen:
                seen.add(node)
                search(edges[node])
                expected.append(node)

    search(roots)
    assert finishing_order(iter(roots), lambda node: iter(edges[node]), set(skipped)) == expected
