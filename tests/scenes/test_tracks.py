"""Tracks answer for every frame, and their tables read back as their own tools read them."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from compjax.cli.flags.applying import Layout
from compjax.cli.track_tables import table_text
from compjax.scenes import Motion, Node, Track, Tracks

TIMES = 3600 + np.arange(6) / 120


def track(first, length, row, n_frames=6):
    def node(column):
        nose = Node("nose", 1.0, (row - 1, column - 1, 3, 3), (row, column), 1.0, {})
        return replace(nose, kind="mouse", parts={"nose": nose})

    nodes = tuple(node(10.0 + frame) for frame in range(first, first + length))
    return Track("mouse", np.full(length, 0.75), nodes, 1.0, first, n_frames - first - length)


def table(tracks, layout, **options):
    found = Tracks(tuple(tracks), 6, (40, 40), Motion(), TIMES)
    text = "".join(table_text(found, layout, first=100, points=["nose"]))
    return pd.read_csv(io.StringIO(text), **options)


def test_a_track_is_indexed_by_the_film_and_stores_its_stay():
    own = track(2, 3, 5.0)
    assert own.probability.tolist() == [0, 0, 0.75, 0.75, 0.75, 0]
    np.testing.assert_array_equal(own.centers[:, 1], [np.nan, np.nan, 12, 13, 14, np.nan])
    np.testing.assert_array_equal(own.trimmed().boxes, own.boxes[own.stay])
    assert [x and x.center[1] for x in own.nodes] == [None, None, 12, 13, 14, None]
    assert (own.nodes[-1], own.nodes[-2].center, len(own.nodes[1:4])) == (None, (5, 14), 3)
    with pytest.raises(IndexError):
        own.nodes[6]
    assert len(pickle.dumps(track(2, 3, 5.0, 10**9))) < len(pickle.dumps(own)) + 8


def test_our_table_has_the_films_numbers_and_times():
    read = table([track(3, 2, 5.0), track(1, 3, 20.0)], Layout.csv)
    assert read.frame.tolist() == [100, 101, 102, 103, 103, 104, 105]
    assert read.track.fillna(0).tolist() == [0, 2, 2, 1, 2, 1, 0]
    np.testing.assert_allclose(read.time, TIMES[read.frame - 100], rtol=0, atol=1e-6)
    assert read.nose_y.dropna().tolist() == [20, 20, 5, 20, 5]
    assert list(table([], Layout.csv)) == list(read)


def test_motchallenges_table_counts_from_one():
    read = table([track(3, 1, 5.0), track(1, 1, 20.0)], Layout.mot, header=None)
    assert read.to_numpy().tolist() == [
        [102, 2, 11, 20, 3, 3, 0.75, -1, -1, -1],
        [104, 1, 13, 5, 3, 3, 0.75, -1, -1, -1],
    ]


@pytest.mark.parametrize("n_tracks", [0, 1, 3])
def test_pandas_keeps_every_frame_of_deeplabcuts_table(n_tracks):
    tracks = [track(3, 2, 5.0), track(1, 3, 20.0), track(4, 2, 30.0)][:n_tracks]
    read = table(tracks, Layout.deeplabcut, header=list(range(3 + (n_tracks > 1))), index_col=0)
    assert read.index.tolist() == list(range(100, 106))
    assert read.columns[0][-2:] == ("nose", "x")
    expected = [np.column_stack([x.centers[:, ::-1], x.probability]) for x in tracks]
    np.testing.assert_array_equal(read, np.hstack(expected or [[[np.nan, np.nan, 0]] * 6]))
