from dataclasses import replace

import numpy as np
import pytest
import torch

from tj_skeleton.simulation.real_fields import RealImage
from tj_skeleton.training import batches
from tj_skeleton.training.damaged_examples import make_damaged_example
from tj_skeleton.training.examples import GRADING_PLANES, TRACING_PLANES
from tj_skeleton.training.recipe import PRESETS

RECIPE = replace(PRESETS["compact"], steps=8, batch_size=2, window_px=64)


@pytest.fixture
def real_image(field):
    everywhere, paths = np.ones(field.image.shape, bool), field.mosaic.paths
    return RealImage(
        image=np.float32(field.image / field.image.max()),
        paths=paths,
        junctions=field.junctions,
        valid=everywhere,
        is_clear=np.ones(len(paths.points), bool),
        tissue=everywhere,
        empty=~everywhere,
        diameter_px=32,
        border_sigma_px=1,
        is_erasable=False,
        is_noise_free=True,
        interiors=np.empty((0, 48, 48), np.float32),
    )


def test_doubtful_real_borders_train_tracing_but_not_stain(real_image):
    doubtful_image = replace(real_image, is_clear=~real_image.is_clear)
    clear, doubtful = (
        make_damaged_example(image, RECIPE, np.random.default_rng(0))
        for image in (real_image, doubtful_image)
    )
    assert np.array_equal(clear[TRACING_PLANES], doubtful[TRACING_PLANES])
    stain_weights = [example[GRADING_PLANES][2] for example in (clear, doubtful)]
    assert stain_weights[0].max() > 0.3 and not stain_weights[1].any()


def test_unlabelled_real_image_has_no_tracing_targets(real_image):
    unlabelled = replace(real_image, valid=real_image.empty, tissue=real_image.empty)
    example = make_damaged_example(unlabelled, RECIPE, np.random.default_rng(0))
    assert not example[TRACING_PLANES][3:].any()


def test_worker_processes_generate_the_same_batches(real_image, monkeypatch):
    def generate_batches():
        recipe = replace(RECIPE, planted_share=0.5)
        return torch.stack([*batches.generate_batches([], recipe, [real_image], range(8), "cpu")])

    expected = generate_batches()
    monkeypatch.setattr(batches, "_count_workers", lambda _: 1)
    assert torch.equal(generate_batches(), expected)
