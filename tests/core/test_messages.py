import pickle
from pathlib import PurePosixPath

import numpy as np
import pytest

import noxsift as nx
from noxsift.core.messages import make_info, make_warning


def test_each_interface_spells_options_its_own_way():
    name, level = "from_", "soc"
    message = make_info(
        "options", t"{name:option} [[min_cases=0]] [[event_level={level}]] [[serious=True]] [[by]]"
    )
    assert message.render("cli") == "--from --min-cases 0 --event-level soc --serious --by"
    assert message.render("python") == 'from_ min_cases=0 event_level="soc" serious=True by'


def test_a_users_text_is_never_interpreted():
    drug = "{0} [[out]] --sex"
    assert make_info("unknown_drug", t"No {drug}.").render("python") == f"No {drug}."


def test_values_are_named_and_plain():
    path, counts = PurePosixPath("a/b.csv"), np.array([1, 2])
    clause = t"{counts:list}"
    message = make_warning("example", t"{path.name} in {path.parent.name}: {clause}", path=path)
    assert message.values == {"name": "b.csv", "name_": "a", "counts": [1, 2], "path": "a/b.csv"}
    assert str(message) == "b.csv in a: '1', '2'"


def test_a_saved_template_cannot_read_attributes():
    with pytest.raises(KeyError):
        nx.Message("loaded", "info", "{name.__class__}", {"name": "x"}).render()


def test_an_error_keeps_its_data_through_pickling():
    count = 2
    error = nx.InputError("too_few", t"Only {count}. Lower [[min_cases]].")
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.code, copy.parameter, copy.message) == ("too_few", "min_cases", error.message)
    assert str(copy) == "Only 2. Lower min_cases."
