import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from noxsift.reports.linkage.clusters import build_star_clusters, merge_reports


def test_merge_without_conflicts_equals_connected_components():
    first, second = np.random.default_rng(1).integers(300, size=(2, 200))
    roots = merge_reports(first, second, np.zeros(200, bool), np.full((300, 3), -1))
    labels = connected_components(coo_array((np.ones(200), (first, second)), (300, 300)))[1]
    assert roots.tolist() == [np.flatnonzero(labels == label)[0] for label in labels]


def test_conflict_in_age_or_sex_stops_a_merge_unless_it_is_forced():
    patients = np.array([[60, 60, 0], [-1, -1, -1], [64, 64, -1], [61, 61, 1], [62, 62, 0]])
    first, second = np.array([0, 1, 1, 1]), np.array([1, 2, 3, 4])
    assert merge_reports(first, second, np.zeros(4, bool), patients).tolist() == [0, 0, 2, 3, 0]
    assert merge_reports(first, second, np.ones(4, bool), patients).tolist() == [0] * 5


def test_chain_is_cut_where_its_members_no_longer_resemble_the_head():
    first, patients = np.arange(7), np.full((8, 3), -1)
    heads = build_star_clusters(
        first, first + 1, np.zeros(7, bool), patients, lambda a, b: abs(a - b) <= 2
    )
    assert heads.tolist() == [0, 0, 0, 3, 3, 3, 6, 6]
