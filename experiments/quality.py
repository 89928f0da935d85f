"""Size and loss of our models, beside hybparsimony's recorded runs on the same splits.

python experiments/quality.py DATA_DIRECTORY REFERENCE_RESULTS.csv --method guided
"""

import argparse
import time

import pandas as pd
from common import (
    compute_geometric_mean,
    load_dataset,
    make_papers_model,
    save_result,
    split_dataset,
)
from sklearn.model_selection import check_cv

from hybjax import GuidedSearchCV, ParsimonySearchCV


def fit_search(method, directory, reference):
    X, y, classes = load_dataset(directory, reference.name)
    X, y, X_test, y_test = split_dataset(
        X, y, classes, reference.train_rows, reference.seed
    )
    estimator, scoring = make_papers_model(classes)
    if method == "hyb":  # hybparsimony's unshuffled folds, so that CV losses compare
        cv = check_cv(5, y, classifier=classes)
        search = ParsimonySearchCV(
            estimator,
            cv=cv,
            preprocess=False,
            scoring=scoring,
            random_state=reference.seed,
        )
    else:
        search = GuidedSearchCV(estimator, scoring=scoring, random_state=reference.seed)
    started = time.perf_counter()
    search.fit(X, y)
    return {
        "name": reference.name,
        "seed": reference.seed,
        "kept": search.support_.sum(),
        "reported_loss": -search.best_score_,
        "test_loss": -search.score(X_test, y_test),
        "seconds": time.perf_counter() - started,
    }


def summarise_ratios(results, reference):
    runs = results.merge(reference, on=["name", "seed"], suffixes=("", "_peer"))
    ratios = pd.DataFrame(
        {
            "columns": runs.features,
            "kept": runs.kept,
            "kept/peer": runs.kept / runs.kept_peer,
            "reported/peer": runs.reported_loss / runs.cv_loss,
            "test/peer": runs.test_loss / runs.test_loss_peer,
            "test/all": runs.test_loss / runs.all_features_loss,
            "test/reported": runs.test_loss / runs.reported_loss,
            "seconds": runs.seconds,
        }
    )
    table = ratios.groupby(runs.name).apply(compute_geometric_mean)
    wide = table["columns"] > 90
    parts = {"over 90 columns": table[wide], "the rest": table[~wide], "all": table}
    return pd.concat(
        [
            table,
            pd.DataFrame(
                {name: compute_geometric_mean(part) for name, part in parts.items()}
            ).T,
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("reference_results")
    parser.add_argument("--method", choices=["hyb", "guided"], default="guided")
    parser.add_argument("--sets", nargs="+", help="default: all")
    parser.add_argument(
        "--save", action="store_true", help="write the table to experiments/results"
    )
    args = parser.parse_args()
    reference = pd.read_csv(args.reference_results)
    reference = reference[reference["name"].isin(args.sets or reference["name"])]
    table = summarise_ratios(
        pd.DataFrame(
            fit_search(args.method, args.data, row) for row in reference.itertuples()
        ),
        reference,
    )
    print(table.to_string(float_format="%.3f"))
    if args.save:
        save_result(table.rename_axis("name").reset_index(), f"quality_{args.method}")


if __name__ == "__main__":
    main()
