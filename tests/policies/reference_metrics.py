"""Prints the values that test_metrics.c expects. Needs torch, scikit-learn and monai."""

import torch
from monai.losses import DiceLoss
from sklearn import metrics
from torch.nn import functional

SAMPLES, CLASSES = 24, 4


def logits(*shape: int) -> torch.Tensor:
    i = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return (3 * torch.sin(1.7 * i * i)).float().double().reshape(shape).requires_grad_()


def labels(classes: int, *shape: int) -> torch.Tensor:
    i = torch.arange(torch.Size(shape).numel())
    return ((i * i + i // 3) % 7 % classes).reshape(shape)


def show(name: str, loss: torch.Tensor, x: torch.Tensor, **more: float) -> None:
    norm = torch.autograd.grad(loss, x)[0].norm().item()
    print(name, f"loss={loss.item():.7g} norm={norm:.7g}", *(f"{key}={value:.7g}" for key, value in more.items()))


def scores(truth: torch.Tensor, guess: torch.Tensor) -> dict[str, float]:
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, guess, average="macro", zero_division=0)
    iou = metrics.jaccard_score(truth, guess, average="macro")
    accuracy = (truth == guess).double().mean().item()
    return {"accuracy": accuracy, "precision": precision, "recall": recall, "f1": f1, "iou": iou}


def main() -> None:
    x, y = logits(SAMPLES, CLASSES), labels(CLASSES, SAMPLES)
    y[5] = -100
    weight = torch.tensor([0.01, 0.2, 0.03, 0.05], dtype=torch.float64)
    show("plain", functional.cross_entropy(x, y), x, **scores(y[y >= 0], x.argmax(1)[y >= 0]))
    print(metrics.confusion_matrix(y[y >= 0], x.argmax(1)[y >= 0]).flatten())
    show("weight", functional.cross_entropy(x, y, weight), x)
    show("smoothed", functional.cross_entropy(x, y, weight, label_smoothing=0.1), x)
    tokens = functional.cross_entropy(x, y)
    show("tokens", tokens, x, perplexity=tokens.exp().item())

    yes = labels(2, SAMPLES, CLASSES).double()
    show("soft", functional.cross_entropy(x, yes, weight), x)
    loss = functional.binary_cross_entropy_with_logits(x, yes, pos_weight=weight)
    show("labels", loss, x, **scores(yes, (x > 0).double()))
    loss = functional.binary_cross_entropy_with_logits(x, yes, pos_weight=torch.tensor(3.0))
    show("binary", loss, x, **scores(yes.flatten(), (x > 0).double().flatten()))
    guess = x.detach()
    mae, rmse = metrics.mean_absolute_error(yes, guess), metrics.mean_squared_error(yes, guess) ** 0.5
    show("mse", functional.mse_loss(x, yes), x, mae=mae, rmse=rmse, r2=metrics.r2_score(yes, guess))

    x, y = logits(4, CLASSES, 2, 3), labels(CLASSES, 4, 1, 2, 3)
    loss = DiceLoss(softmax=True, to_onehot_y=True)(x, y)
    show("dice", loss, x, **scores(y.flatten(), x.argmax(1).flatten()))
    loss = DiceLoss(include_background=False, softmax=True, to_onehot_y=True)(x, y)
    show("dice and cross-entropy", loss + 0.5 * functional.cross_entropy(x, y[:, 0]), x)
    x, y = logits(4, 1, 4, 6), labels(2, 4, 1, 4, 6)
    show("dice of one logit", DiceLoss(sigmoid=True)(x, y), x, **scores(y.flatten(), (x > 0).long().flatten()))


if __name__ == "__main__":
    main()
