"""Faults in the objective, each beside the correct programs that look like it."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn


def linear(outputs=3):
    torch.manual_seed(0)
    return nn.Linear(4, outputs)


def data(rows=8):
    return torch.randn(rows, 4), torch.randint(3, (rows,))


def fit(model, loss_of, steps=6):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(steps):
        optimizer.zero_grad()
        loss_of(step).backward()
        optimizer.step()


def fit_outputs(loss_of, steps=6):
    model = linear()
    fit(model, lambda step: loss_of(model(torch.randn(8, 4)), data()[1], step), steps)


def accumulate(sizes_of, loss_of, steps=6):
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(steps):
        sizes = sizes_of(step)
        for x, y in map(data, sizes):
            loss_of(model(x), y, sizes).backward()
        optimizer.step()
        optimizer.zero_grad()


def test_masked_means_are_accumulated():
    """warning uneven-accumulation: the 3 passes of one step had"""

    def loss_of(out, y, sizes):
        mask = torch.arange(16) < torch.randint(1, 17, ())
        total = (F.cross_entropy(out, y, reduction="none") * mask).sum()  # <- cause
        return total / mask.sum() / 3

    accumulate(lambda step: [16] * 3, loss_of, steps=8)


def test_batch_is_split_with_a_rest():
    """warning uneven-accumulation: had 2 to 4 elements"""
    accumulate(lambda step: [4, 4, 2], lambda out, y, _: F.cross_entropy(out, y) / 3)  # <- cause


def test_one_batch_is_cut_in_two():
    """warning uneven-accumulation: had 4 to 12 elements"""
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for x, y in map(data, [16] * 6):
        for rows in (slice(12), slice(12, None)):
            (F.cross_entropy(model(x[rows]), y[rows]) / 2).backward()  # <- cause
        optimizer.step()
        optimizer.zero_grad()


def test_two_windows_of_other_lengths_take_turns():
    """warning uneven-accumulation: passes of one step had"""
    windows = [3, 9, 20], [12, 4, 7]
    accumulate(lambda s: windows[s % 2], lambda out, y, _: F.cross_entropy(out, y) / 3)  # <- cause


def test_divisor_is_the_count_so_far():
    """warning uneven-accumulation: had the weights 1, 0.5, 0.33"""
    numbers = itertools.cycle([1, 2, 3])
    accumulate(lambda step: [8] * 3, lambda out, y, _: out.square().mean() / next(numbers))


def test_only_the_last_pass_is_divided():
    """warning uneven-accumulation: had the weights 1, 1, 0.33"""
    numbers = itertools.cycle([1, 1, 3])
    accumulate(lambda step: [8] * 3, lambda out, y, _: out.square().mean() / next(numbers))


def test_means_over_tokens_are_weighted_by_their_rows():
    """warning uneven-accumulation: not weighted by their numbers of elements"""

    def loss_of(out, y, sizes):
        y[torch.randint(2, len(y), ()) :] = -100
        return F.cross_entropy(out, y) * len(y) / sum(sizes)  # <- cause

    accumulate(lambda step: [20, 30, 30], loss_of, steps=8)


def test_no_window_is_as_long_as_the_divisor():
    """warning uneven-accumulation: each loss is divided by 4"""
    accumulate(lambda s: [8] * (2, 6, 3, 5)[s % 4], lambda out, y, _: out.square().mean() / 4, 9)


def test_divisor_is_corrected_on_the_gradients():
    """clean"""
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for passes in (2, 6, 3, 5) * 3:
        for x, y in map(data, [8] * passes):
            (F.cross_entropy(model(x), y) / 4).backward()
        for weight in model.parameters():
            weight.grad *= 4 / passes
        optimizer.step()
        optimizer.zero_grad()


def test_passes_have_weights_of_their_own():
    """clean"""
    weights = itertools.cycle([1, 0.9, 0.81])
    accumulate(lambda step: [8] * 3, lambda out, y, _: out.square().mean() * next(weights))


def test_sums_are_divided_by_the_total():
    """clean"""

    def loss_of(out, y, sizes):
        return F.cross_entropy(out, y, reduction="sum") / sum(sizes)

    accumulate(lambda step: [2 + step, 12, 5], loss_of)


def test_each_epoch_ends_with_a_short_batch():
    """clean"""
    accumulate(
        lambda step: [8, 3 if step % 2 else 8], lambda out, y, _: F.cross_entropy(out, y) / 2
    )


def test_each_epoch_ends_with_a_short_window():
    """clean"""
    accumulate(lambda s: [8] * (1 if s % 2 else 4), lambda out, y, _: F.cross_entropy(out, y) / 4)


def test_windows_are_divided_by_their_own_length():
    """clean"""
    accumulate(lambda s: [8] * (4 - s % 4), lambda out, y, n: F.cross_entropy(out, y) / len(n), 12)


def test_two_sources_have_their_own_batch_sizes():
    """clean"""
    accumulate(lambda step: [16, 4], lambda out, y, _: F.cross_entropy(out, y) / 2)


def test_two_sources_end_an_epoch_with_a_short_batch():
    """clean"""
    accumulate(
        lambda s: [9 if s % 3 == 2 else 16, 4], lambda o, y, _: F.cross_entropy(o, y) / 2, 12
    )


def test_penalty_has_a_pass_of_its_own_now_and_then():
    """clean"""
    model = linear()

    def loss_of(step):
        if step % 4 == 0:
            (0.5 * model.weight.square().sum()).backward()
        return 0.5 * model(data()[0]).square().mean()

    fit(model, loss_of, steps=12)


def test_episodes_are_weighted_by_their_returns():
    """clean"""

    def loss_of(out, y, sizes):
        return F.cross_entropy(out, y, reduction="sum") * torch.rand(())

    accumulate(lambda step: [2 + step, 12, 5], loss_of)


def test_total_is_logged_but_a_part_is_trained():
    """warning unused-loss: is added to a total"""

    def loss_of(out, y, step):
        task = F.cross_entropy(out, y)
        total = task + 0.1 * out.square().mean()  # <- cause
        print(total.item())
        return task

    fit_outputs(loss_of)


def test_total_is_logged_only_after_the_step():
    """warning unused-loss: is added to a total"""
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for x, y in map(data, [8] * 6):
        task = F.cross_entropy(model(x), y)
        total = task + model.weight.square().mean()  # <- cause
        task.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(total.item())


def test_weighted_term_is_only_logged():
    """warning unused-loss: is weighted and read"""

    def loss_of(out, y, step):
        size = 0.01 * out.square().mean()  # <- cause
        print(size.item())
        return F.cross_entropy(out, y)

    fit_outputs(loss_of)


def test_weighted_term_is_logged_until_it_is_switched_on():
    """clean"""

    def loss_of(out, y, step):
        loss = F.cross_entropy(out, y)
        size = 0.01 * out.square().mean()
        print(size.item())
        if step > 1000:
            loss = loss + size
        return loss

    fit_outputs(loss_of)


def test_log_converts_units_and_computes_a_term_again():
    """clean"""

    def loss_of(out, y, step):
        print((1e-3 * out.abs().mean()).item(), (0.1 * out.var()).item())
        strays = int((y > 5).sum())
        return F.cross_entropy(out, y) + 0.1 * out.var() + strays * out.max()

    fit_outputs(loss_of)


def test_weight_comes_from_a_floor_division():
    """warning unused-loss: has an integer zero"""
    config = {"share": 8 // 32}
    fit_outputs(lambda out, y, _: out.mean() + config["share"] * out.square().mean())  # <- cause


def test_fraction_is_written_into_integer_weights():
    """warning unused-loss: has an integer zero"""
    weights = torch.tensor([1, 1])
    weights[1] = 0.3

    def loss_of(out, y, step):
        return (weights * torch.stack([F.cross_entropy(out, y), out.var()])).sum()  # <- cause

    fit_outputs(loss_of)


def test_integer_weights_switch_terms_off():
    """clean"""
    weights = torch.tensor([1, 0])

    def loss_of(out, y, step):
        switch = int(step > 1000)
        terms = torch.stack([F.cross_entropy(out, y), out.var()])
        return (weights * terms).sum() + weights[1] * out.mean() + switch * out.max()

    fit_outputs(loss_of)


def test_weighted_term_is_returned_and_forgotten():
    """warning unused-loss: is weighted"""

    def losses(out, y):
        return {"task": F.cross_entropy(out, y), "size": 0.01 * out.square().mean()}  # <- cause

    fit_outputs(lambda out, y, step: losses(out, y)["task"])


def test_loop_keeps_only_its_last_term():
    """warning unused-loss: is overwritten"""

    def loss_of(out, y, step):
        for scale in (1, 2, 4):
            loss = F.cross_entropy(out * scale, y)  # <- cause
        return loss

    fit_outputs(loss_of)


def test_term_is_never_read():
    """warning unused-loss: is dropped"""

    def loss_of(out, y, step):
        size = out.square().mean()  # noqa: F841  # <- cause
        return F.cross_entropy(out, y)

    fit_outputs(loss_of)


def test_metrics_are_printed_scaled_and_summed():
    """clean"""
    history, totals = [], {"size": 0.0}

    def loss_of(out, y, step):
        loss = out.abs().mean()
        print(f"{loss:.3f} {0.5 * out.square().mean():.3f}")
        percent = 100 * out.softmax(1).amax(1).mean()
        if step == 1000:
            history.append(percent.item())
        totals["size"] += (0.5 * out.norm()).item()
        history.append((out.max() + 0.5 * out.min()).detach())
        loss = F.cross_entropy(out, y)
        return loss / 2

    fit_outputs(loss_of)


def test_default_loss_is_replaced_in_a_branch():
    """clean"""

    def loss_of(out, y, step, smooths=True):
        loss = F.cross_entropy(out, y)
        if smooths:
            loss = F.cross_entropy(out, y, label_smoothing=0.1)
        return loss

    fit_outputs(loss_of)


def test_term_is_switched_on_late():
    """clean"""

    def loss_of(out, y, step):
        task, size = F.cross_entropy(out, y), 0.1 * out.square().mean()
        return task + size if step > 6 else task

    fit_outputs(loss_of, steps=9)


def test_run_ends_within_the_warm_up():
    """clean"""

    def losses(out, y):
        return F.cross_entropy(out, y), 0.1 * out.square().mean(), 0.5 * out.abs().mean()

    def loss_of(out, y, step):
        loss, size, spread = losses(out, y)
        print(f"{spread:.2f}")
        if step > 1000:
            loss = loss + size
        return loss

    fit_outputs(loss_of)


def test_terms_are_switched_off_by_their_weights():
    """clean"""

    def loss_of(out, y, step):
        off = 0.0 * out.mean() + 0 * out.sum() + torch.tensor(0) * out.max()
        return F.cross_entropy(out, y) + off + (torch.tensor(step) // 5) * out.square().mean()

    fit_outputs(loss_of, steps=8)


def test_smaller_of_two_terms_is_trained():
    """clean"""

    def loss_of(out, y, step):
        return min(0.5 * F.cross_entropy(out, y), 0.5 * (out + 9).square().mean())

    fit_outputs(loss_of)


def test_terms_of_one_total_have_passes_of_their_own():
    """clean"""
    first, second = linear(), linear()
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (first, second)]
    for _ in range(6):
        x, y = data()
        losses = [0.5 * F.cross_entropy(first(x), y), 0.5 * second(x).square().mean()]
        print((losses[0] + losses[1]).item())
        for loss, optimizer in zip(losses, optimizers, strict=True):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def test_sigmoid_before_a_loss_on_logits():
    """warning loss-input: the probabilities that sigmoid has made"""

    def loss_of(out, y, step):
        chances = out[:, :1].sigmoid()  # <- cause
        return F.binary_cross_entropy_with_logits(chances.squeeze(1), (y > 0).float())

    fit_outputs(loss_of)


def test_raw_scores_in_nll_loss():
    """warning loss-input: gets the raw result of linear"""
    fit_outputs(lambda out, y, step: F.nll_loss(out, y))  # <- cause


def test_probabilities_in_kl_div():
    """warning loss-input: kl_div expects log-probabilities"""

    def loss_of(out, y, step):
        teacher = torch.randn(8, 3).softmax(1)
        return F.kl_div(out.softmax(1), teacher, reduction="batchmean")  # <- cause

    fit_outputs(loss_of)


def test_log_softmax_over_the_batch():
    """warning loss-input: over the batch"""
    fit_outputs(lambda out, y, step: F.nll_loss(out.log_softmax(0), y))  # <- cause


def test_mean_of_probabilities_as_logits():
    """warning loss-input: the probabilities that softmax has made"""

    def loss_of(out, y, step):
        members = [(out * scale).softmax(1) for scale in (1, 2)]  # <- cause
        return F.cross_entropy(torch.stack(members).mean(0), y)

    fit_outputs(loss_of)


def fit_pixels(loss_of):
    model = nn.Conv2d(2, 3, 1)
    fit(model, lambda _: loss_of(model(torch.randn(2, 2, 4, 5)), torch.randint(3, (2, 4, 5))))


def test_channels_are_flattened_without_a_permutation():
    """warning loss-input: mixes up the classes and the positions"""

    def loss_of(out, y):
        rows = out.reshape(-1, 3)  # <- cause
        return F.cross_entropy(rows, y.flatten())

    fit_pixels(loss_of)


def test_log_softmax_over_the_width():
    """warning loss-input: over axis 3, not over the classes"""
    fit_pixels(lambda out, y: F.nll_loss(out.log_softmax(-1), y))  # <- cause


def test_pixels_in_each_right_layout():
    """clean"""

    def loss_of(out, y):
        rows = out.permute(0, 2, 3, 1).reshape(-1, 3)
        by_rows = F.nll_loss(rows.log_softmax(1), y.flatten())
        pooled = F.cross_entropy(F.adaptive_avg_pool2d(out, 1).flatten(1), y[:, 0, 0])
        heat_map = F.cross_entropy(out.reshape(-1, 20), y.flatten()[:6])
        return F.cross_entropy(out.flatten(2), y.flatten(1)) + by_rows + pooled + heat_map

    fit_pixels(loss_of)


def test_nll_loss_picks_the_logits():
    """clean"""
    fit_outputs(lambda out, y, step: F.nll_loss(out, y) + out.logsumexp(1).mean())


def test_bounded_logits_and_logs_of_probabilities():
    """clean"""

    def loss_of(out, y, step):
        bounded = F.cross_entropy(out.tanh(), y) + F.cross_entropy(10 * out.sigmoid(), y)
        logs = F.nll_loss(out.softmax(1).log(), y) + F.cross_entropy(out.log_softmax(1), y)
        focal = F.nll_loss((1 - out.softmax(1)) ** 2 * out.log_softmax(1), y)
        return bounded + logs + focal + out.softmax(1).logsumexp(0).mean()

    fit_outputs(loss_of)


class Reader(nn.Module):
    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.kind, self.embed, self.head = kind, nn.Embedding(12, 8), nn.Linear(8, 12)
        if kind == "recurrent":
            self.rnn = nn.GRU(8, 8, batch_first=True)

    def forward(self, tokens):
        x = self.embed(tokens)
        if self.kind == "recurrent":
            return self.head(self.rnn(x)[0])
        if self.kind == "causal":
            return self.head(x + F.scaled_dot_product_attention(x, x, x, is_causal=True))
        scores = (x @ x.transpose(1, 2)).masked_fill((tokens == 0)[:, None], float("-inf"))
        return self.head(x + scores.softmax(-1) @ x)


def fit_tokens(kind, loss_of):
    model = Reader(kind)

    def loss_of_a_batch(step):
        tokens = torch.randint(1, 12, (4, 10))
        if kind == "padded":
            tokens = tokens * (torch.arange(10) < torch.tensor([[10], [3], [6], [4]]))
        return loss_of(model, tokens)

    fit(model, loss_of_a_batch)


def token_loss(logits, targets, **options):
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), **options)


def test_recurrent_model_copies_its_input():
    """warning loss-input: not shifted"""
    fit_tokens("recurrent", lambda m, t: F.cross_entropy(m(t).transpose(1, 2), t))  # <- cause


def test_attention_model_copies_its_input():
    """warning loss-input: not shifted"""
    fit_tokens("causal", lambda model, t: token_loss(model(t), t))


def test_targets_are_shifted_twice():
    """warning loss-input: shifted twice"""
    fit_tokens("causal", lambda model, t: token_loss(model(t[:, :-1])[:, :-1], t[:, 2:]))


def test_first_prediction_is_left_out():
    """clean"""
    fit_tokens("causal", lambda model, t: token_loss(model(t[:, :-1])[:, 1:], t[:, 2:]))


def test_two_tokens_are_predicted():
    """clean"""

    def loss_of(model, tokens):
        logits = model(tokens[:, :-1])
        return token_loss(logits, tokens[:, 1:]) + token_loss(logits[:, :-1], tokens[:, 2:])

    fit_tokens("causal", loss_of)


def test_encoder_reconstructs_its_tokens():
    """clean"""
    fit_tokens("encoder", lambda model, t: token_loss(model(t), t))


def test_decoder_gets_the_tokens_through_its_first_state():
    """clean"""
    model = Reader("recurrent")
    model.decoder = nn.GRU(8, 8, batch_first=True)

    def loss_of(step):
        tokens = torch.randint(12, (4, 10))
        _, code = model.rnn(model.embed(tokens))
        return token_loss(model.head(model.decoder(torch.ones(4, 10, 8), code)[0]), tokens)

    fit(model, loss_of)


def test_packed_sequences_are_scored_with_their_padding():
    """warning padding-in-loss: 17 of the 40 positions"""
    model, lengths = Reader("recurrent"), torch.tensor([6, 3, 10, 4])

    def loss_of(step):
        tokens = torch.randint(1, 12, (4, 10)) * (torch.arange(10) < lengths[:, None])
        packed = nn.utils.rnn.pack_padded_sequence(model.embed(tokens), lengths, True, False)
        states, _ = nn.utils.rnn.pad_packed_sequence(model.rnn(packed)[0], batch_first=True)
        return F.cross_entropy(model.head(states).transpose(1, 2), tokens * 5 % 12)  # <- cause

    fit(model, loss_of)


def test_padding_in_a_next_token_loss():
    """warning padding-in-loss: 14 of the 36 positions"""
    fit_tokens("padded", lambda model, t: token_loss(model(t)[:, :-1], t[:, 1:]))


def test_padding_in_an_error_written_by_hand():
    """warning padding-in-loss: 17 of the 40 positions"""
    fit_tokens("padded", lambda model, t: (model(t)[..., 0] - t / 12).square().mean())  # <- cause


def test_padding_is_ignored_or_multiplied_away():
    """clean"""

    def loss_of(model, tokens):
        logits, tags = model(tokens), tokens * 5 % 12
        masked = token_loss(logits, tags, reduction="none") * (tokens != 0).flatten()
        return token_loss(logits, tags, ignore_index=0) + masked.mean()

    fit_tokens("padded", loss_of)


def test_padding_is_pooled():
    """clean"""

    def loss_of(model, tokens):
        labels = (torch.rand(4, 10) < 0.05).float()
        return F.binary_cross_entropy_with_logits(model(tokens).mean(1)[:, :10], labels)

    fit_tokens("padded", loss_of)


def test_probabilities_of_two_views_are_averaged():
    """warning loss-input: the probabilities that softmax has made"""

    def loss_of(out, y, step):
        both = out.softmax(1) + (2 * out).softmax(1)  # <- cause
        return F.cross_entropy((both / 2).clamp(min=1e-6), y)

    fit_outputs(loss_of)


def test_similarities_have_classes_on_both_axes():
    """clean"""

    def loss_of(out, y, step):
        pairs = out @ out.roll(1, 1).T
        return sum(F.nll_loss(pairs.log_softmax(axis), torch.arange(8)) for axis in (0, 1))

    fit_outputs(loss_of)
