import polars as pl

from noxsift.vocabulary.names import NameMatcher


def build_rule(*entries):
    return pl.DataFrame(entries, {"key": pl.String, "target": pl.Int64}, orient="row")


MATCHER = NameMatcher(
    {
        "override": build_rule(("blocked", None), ("a", 9)),
        "name": build_rule(("a", 0), ("b", 1), ("b", 1), ("both", 2), ("both", 3), ("blocked", 4)),
        "synonym": build_rule(("both", 5), ("c", 6), (None, 7)),
    }
)


def test_first_rule_with_the_key_decides_even_if_it_has_no_unique_target():
    keys = pl.Series(["c", "a", "b", "both", "blocked", "unknown", None, "a"])
    unmatched = [(None, None)] * 4
    expected = [(6, "synonym"), (9, "override"), (1, "name"), *unmatched, (9, "override")]
    assert MATCHER.match(keys).rows() == expected


def test_fallback_key_applies_only_to_unknown_keys():
    keys = pl.Series(["b", "both", "unknown", None, "unknown"])
    matches = MATCHER.match(keys, pl.Series(["c", "c", "c", "c", None]), pl.Series(["a"] * 5))
    assert matches["target"].to_list() == [1, None, 6, 6, 9]


def test_empty_rules_and_keys():
    assert NameMatcher({"name": build_rule()}).match(pl.Series(["a"])).rows() == [(None, None)]
    assert MATCHER.match(pl.Series([], dtype=pl.String)).is_empty()
