import numpy as np

from tj_skeleton.inference.augmentation import REFLECTED_VIEW, AugmentedModel
from tj_skeleton.inference.model import load_model
from tj_skeleton.pipeline import predict_maps, prediction


def test_uncertain_image_gets_the_mean_of_two_views_from_two_passes(field, monkeypatch):
    model, image, batches = load_model(), field.image[:100, :150].astype(np.float32), []
    monkeypatch.setattr(prediction, "_MAX_UNCERTAINTY", 1)
    expected = predict_maps(AugmentedModel(model, model.info, [0, REFLECTED_VIEW]), image, 32)
    monkeypatch.setattr(prediction, "_MAX_UNCERTAINTY", 0)
    run = type(model).run
    monkeypatch.setattr(type(model), "run", lambda *args: batches.append(args) or run(*args))
    actual = predict_maps(model, image, 32)
    assert len(batches) == 2
    assert np.abs(actual.maps.border.astype(int) - expected.maps.border).max() <= 1
    assert np.abs(actual.damage.stain.astype(int) - expected.damage.stain).max() <= 1
