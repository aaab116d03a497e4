"""The LRU. The stores' tests cover what they make of it."""

from headway_proxy.stores.cache import Lru


def test_putting_renews_and_getting_does_not():
    cache = Lru(2)
    for key in "aba":
        cache.put(key, key.upper())
    assert cache.get("b") == "B"
    assert cache.put("c", "C") == [("b", "B")]


def test_the_room_of_a_value_is_given_back_however_it_leaves():
    cache = Lru(6, len)
    for key, value in [("expired", "old"), ("popped", "x"), ("replaced", "xx"), ("replaced", "y")]:
        cache.put(key, value)
    cache.pop("popped")
    cache.evict_while(lambda value: value == "old")
    assert cache.put("fits", "12345") == []
    assert cache.put("large", "12") == [("replaced", "y"), ("fits", "12345")]
