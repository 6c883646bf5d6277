"""The classifiers' accuracy on goofus_gallant and valueeval23. Needs scikit-learn 1.10 or later.

python experiments/principles/accuracy.py [goofus] [duplicates] [valueeval] [encoders] [tuning] [sets]
"""

from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
from common import GOOFUS, VALUEEVAL, parser, stratified_tests, table_in
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, cross_val_predict

from fitting.principles.conformal import COVERAGE, label_chances, likely_sets
from fitting.principles.held_out import score_splits
from fitting.principles.models import DISTILBERT
from fitting.principles.scoring import TOP, hits, ranking
from fitting.principles.splits import repeated_splits
from fitting.principles.training import Settings, Trainer


def trainer_for(table, **settings):
    chosen = Settings(**settings)
    return Trainer(chosen.read(table), chosen)


def percent(rates):
    return " / ".join(f"{100 * rate:.1f}" for rate in rates)


def show(title, trainer, tests):
    evaluation = score_splits(trainer, tests)
    splits, bins = evaluation.splits, evaluation.calibration
    gap = np.average(abs(bins["probability"] - bins["accuracy"]), weights=bins["predictions"])
    print(
        f"{title}: {percent(splits[list(TOP)].mean())} (sd {percent(splits[list(TOP)].std())}), "
        f"log loss {splits['log_loss'].mean():.3f}, calibration error {100 * gap:.1f}",
        flush=True,
    )
    return evaluation


def show_tfidf(stories, tests):
    """With the inputs and the penalty that do best on the test stories, which flatters it."""
    texts = list(stories.inputs.values())
    offers = {
        "description": texts[:1],
        "inputs apart": texts,
        "inputs joined": [np.sum([cells + " " for cells in texts], 0)],
    }
    rates = defaultdict(list)
    for test, offer in product(tests, offers if len(texts) > 1 else ["description"]):
        x = hstack(
            [TfidfVectorizer(sublinear_tf=True).fit(each[~test]).transform(each) for each in offers[offer]]
        ).tocsr()
        for penalty in (1, 0.3, 0.1, 0.03, 0.01):
            model = LogisticRegression(alpha=penalty, max_iter=1000).fit(x[~test], stories.labels[~test])
            picks = model.classes_[ranking(model.predict_proba(x[test]))]
            rates[offer, penalty].append(hits(picks, stories.labels[test]).mean(0))
    best = max(rates, key=lambda choice: np.sum(rates[choice]))
    print(f"TF-IDF + logistic {best}: {percent(np.mean(rates[best], 0))}", flush=True)


def goofus(data):
    for merge in (None, "eight"):
        for model in ("default", "paper-text"):
            trainer = trainer_for(table_in(data, GOOFUS), model=model, merge=merge)
            labels, title = trainer.stories.labels, f"{model}, {len(trainer.stories.classes)} classes"
            show(title, trainer, stratified_tests(labels))
            if model == "default" and not merge:
                show(f"{title}, seeds 10 to 49", trainer, stratified_tests(labels, range(10, 50)))
        show_tfidf(trainer.stories, stratified_tests(labels))


def duplicates(data):
    """What the score owes to descriptions that have a near copy on the other side of the split."""
    trainer = trainer_for(table_in(data, GOOFUS))
    stories, tests = trainer.stories, stratified_tests(trainer.stories.labels)
    words = TfidfVectorizer(sublinear_tf=True).fit_transform(stories.inputs["description"])
    likeness = (words @ words.T).toarray()
    nearest = np.concatenate([likeness[test][:, ~test].max(1) for test in tests])
    predictions = score_splits(trainer, tests).predictions
    right = hits(predictions[list(TOP)].to_numpy(), predictions["principle"].to_numpy())
    for cosine in (0.9, 0.7, 0.6, 0.5):
        near = nearest >= cosine
        among = percent(right[near].mean(0)) if near.any() else "none"
        rest = percent(right[~near].mean(0))
        print(f"cosine {cosine}: {near.mean():.1%} of test stories; they {among}; the rest {rest}")


def valueeval(data):
    frame = pd.read_csv(table_in(data, VALUEEVAL))
    splitter = GroupShuffleSplit(10, test_size=0.2, random_state=0)
    tests = [np.isin(frame.index, test) for _, test in splitter.split(frame, groups=frame["quote"].str.casefold())]
    for model in ("default", "paper-text"):
        trainer = trainer_for(frame, model=model, group="quote")
        show(f"{model}, from {', '.join(trainer.featurer.inputs)}", trainer, tests)
    show_tfidf(trainer.stories, tests)
    show(
        "default, description alone",
        trainer_for(frame.drop(columns="upheld").rename(columns={"quote": "topic"}), group="topic"),
        tests,
    )


def encoders(data):
    for encoder in ("sentence-transformers/all-MiniLM-L6-v2", DISTILBERT):
        trainer = trainer_for(table_in(data, GOOFUS), encoder=encoder)
        show(f"default on {encoder}", trainer, stratified_tests(trainer.stories.labels))


def tuning(data):
    for layers in (0, 2):
        trainer = trainer_for(table_in(data, GOOFUS), model="paper-text", fine_tune=layers)
        show(
            f"paper-text, {layers} layers tuned, seeds 0 and 1",
            trainer,
            stratified_tests(trainer.stories.labels, [0, 1]),
        )


def tfidf_sets(stories, test, penalty):
    """The coverage and mean size of the same sets, with the labels' probabilities from five folds."""
    text, labels = stories.inputs["description"], stories.labels
    x, model = (
        TfidfVectorizer(sublinear_tf=True).fit(text[~test]).transform(text),
        LogisticRegression(alpha=penalty, max_iter=1000),
    )
    folds = GroupKFold(5, shuffle=True, random_state=0)
    unseen = cross_val_predict(
        model, x[~test], labels[~test], groups=stories.groups[~test], cv=folds, method="predict_proba"
    )
    chances = label_chances(unseen, labels[~test], stories.groups[~test])
    found = likely_sets(model.fit(x[~test], labels[~test]).predict_proba(x[test]), chances, COVERAGE)
    return found[np.arange(len(found)), labels[test]].mean(), found.sum(1).mean()


def sets(data):
    """On other splits than those of the scores."""
    for table, group in ((GOOFUS, None), (VALUEEVAL, "quote")):
        for model in ("default", "paper-text"):
            trainer = trainer_for(table_in(data, table), model=model, group=group)
            tests = repeated_splits(trainer.stories, 10, 0.2, seed=2027)
            means = score_splits(trainer, tests).splits.mean()
            print(f"{table}, {model}: coverage {means['coverage']:.1%}, size {means['set_size']:.2f}", flush=True)
        for penalty in (1, 0.1, 0.01):
            coverage, size = np.mean([tfidf_sets(trainer.stories, test, penalty) for test in tests], 0)
            print(f"{table}, TF-IDF at {penalty}: coverage {coverage:.1%}, size {size:.2f}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (goofus, duplicates, valueeval, encoders, tuning, sets)}
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="*", choices=list(parts))
    chosen = arguments.parse_args()
    for name in chosen.parts or parts:
        print(f"# {name}")
        parts[name](chosen.data)
