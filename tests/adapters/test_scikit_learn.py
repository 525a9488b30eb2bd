import pickle

import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score, cross_validate
from sklearn.pipeline import Pipeline

import kram_cli
from kram_cli import EraserTransformer, KramError


def pipeline():
    step = EraserTransformer("leace", holdout=0)
    return Pipeline([("erase", step), ("classify", LogisticRegression())])


def test_under_cross_validation_the_concept_goes_and_the_task_stays(planted):
    x, labels = planted
    concept = labels["class"] == "a"
    task, leak = (
        cross_val_score(pipeline(), x, y, cv=3, params={"erase__concept": concept}).mean()
        for y in (labels["task"], concept)
    )
    assert cross_val_score(LogisticRegression(), x, concept, cv=3).mean() > 0.9
    assert task > 0.9
    assert leak < 1 - concept.mean() + 0.01


def test_metadata_routing_brings_each_fold_its_own_rows_of_several_concepts(planted):
    x, labels = planted
    concepts = pd.DataFrame({name: labels[name] for name in ("class", "number")})
    with sklearn.config_context(enable_metadata_routing=True):
        done = cross_validate(
            pipeline(), x, labels["task"], cv=2, params={"concept": concepts}, return_estimator=True
        )
    info = done["estimator"][0]["erase"].eraser_.info
    assert [each["name"] for each in info["concepts"]] == ["class", "number"]
    assert info["training_rows"] == 1500


def test_it_is_fit_with_the_same_options_and_keeps_a_frames_names(planted):
    x, task, number = planted[0][:300], planted[1]["task"][:300], planted[1]["number"][:300]
    step = EraserTransformer(strength=0.3, preserve=True, holdout=0, seed=4, settings={"epochs": 1})
    frame = pd.DataFrame(x, index=range(7, 307)).add_prefix("e")
    step = clone(step).set_output(transform="pandas")
    found = step.fit_transform(frame, task, concept=number)
    eraser = kram_cli.fit(x, number, strength=0.3, preserve=task, holdout=0, seed=4, epochs=1)
    pd.testing.assert_frame_equal(
        found, pd.DataFrame(eraser.transform(x), frame.index, frame.columns)
    )
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(step)).transform(frame), found)
    with pytest.raises(ValueError, match="feature names"):
        step.transform(frame[frame.columns[::-1]])


def test_it_never_takes_the_task_for_the_concept(planted):
    x, labels = planted
    with pytest.raises(KramError, match="STEP__concept"):
        pipeline().fit(x, labels["task"])
    with pytest.raises(KramError, match="Give y"):
        EraserTransformer(preserve=True).fit(x, concept=labels["class"])
    with pytest.raises(NotFittedError):
        EraserTransformer().transform(x)
