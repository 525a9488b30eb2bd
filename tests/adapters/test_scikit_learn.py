import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.estimator_checks import check_estimator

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
    found = step.fit(frame, task, concept=number).transform(frame)
    eraser = kram_cli.fit(x, number, strength=0.3, preserve=task, holdout=0, seed=4, epochs=1)
    pd.testing.assert_frame_equal(
        found, pd.DataFrame(eraser.transform(x), frame.index, frame.columns)
    )
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(step)).transform(frame), found)
    with pytest.raises(ValueError, match="feature names"):
        step.transform(frame[frame.columns[::-1]])


def test_examples_and_other_keywords_reach_fit(planted):
    x, task = planted[0][:400], planted[1]["task"][:400]
    options = {"examples": (x[:60], task[:60]), "strength": 0.5, "holdout": 0}
    step = clone(EraserTransformer(**options, settings={"epochs": 1})).fit(x[60:])
    assert step.eraser_.fingerprint == kram_cli.fit(x[60:], epochs=1, **options).fingerprint


def test_labels_are_read_and_checked_as_fit_does(planted):
    frame = pd.DataFrame(planted[0][:300])
    labels = pd.Series(np.where(planted[1]["task"][:300], "yes", "no"), name="answer")
    labels[:9] = ["yes ", "", "n/k"] * 3
    step = EraserTransformer("leace", holdout=0, settings={"missing": ["n/k"]})
    (concept,) = step.fit(frame, concept=labels).eraser_.info["concepts"]
    assert (concept["name"], concept["levels"]) == ("answer", ["no", "yes"])
    with pytest.raises(KramError, match="order"):
        step.fit(frame, concept=labels[::-1])


def test_it_never_takes_the_task_for_the_concept(planted):
    x, labels = planted
    with pytest.raises(KramError, match="STEP__concept"):
        pipeline().fit(x, labels["task"])
    with pytest.raises(KramError, match="Give y"):
        EraserTransformer(preserve=True).fit(x, concept=labels["class"])
    with pytest.raises(NotFittedError):
        EraserTransformer().transform(x)


@pytest.mark.slow
def test_preserve_does_not_write_a_random_target_into_the_training_rows():
    rng = np.random.default_rng(0)
    x, (concept, y) = rng.normal(size=(600, 64)), rng.integers(2, size=(2, 600))
    step = EraserTransformer(strength=0.5, preserve=True, holdout=0, settings={"epochs": 80})
    step.set_output(transform="pandas")
    crossed = step.fit_transform(x, y, concept=pd.DataFrame({"c": concept}))
    versions = crossed, x, step.transform(x)
    fitted, plain, written = (LogisticRegression().fit(z, y).score(z, y) for z in versions)
    assert isinstance(crossed, pd.DataFrame)
    assert fitted < plain + 0.08 < written


def test_a_fitted_eraser_is_a_step_that_fitting_and_cloning_leave_alone(planted):
    x, labels = planted
    eraser = kram_cli.fit(x, labels["class"], method="leace", holdout=0)
    steps = clone(make_pipeline(eraser, LogisticRegression())).fit(x, labels["task"])
    alone = LogisticRegression().fit(eraser.transform(x), labels["task"])
    np.testing.assert_allclose(steps.predict_proba(x), alone.predict_proba(eraser.transform(x)))


class WithConcept(EraserTransformer):
    """scikit-learn's checks know of no fit parameter, so the concept is the row's position."""

    def fit(self, X, y=None):
        rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super().fit(X, y, concept=np.arange(rows) % 2)


def test_scikit_learns_own_checks():
    results = check_estimator(WithConcept("leace", holdout=0), on_fail=None)
    assert len(results) > 40
    assert [each["check_name"] for each in results if each["status"] == "failed"] == []
