"""Criteria against exposure bias, for fairseq's Transformer and LSTM under any translation task."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq import utils
from fairseq.criterions import register_criterion
from fairseq.logging import metrics
from torch import Tensor

from fairseq_levt.errors import LevtError, as_flag, check_choice, check_range
from fairseq_levt.models.edits import apply
from fairseq_levt.models.exposure_bias import roll_in
from fairseq_levt.models.exposure_bias.action_values import (
    ByCritic,
    ByDiscriminator,
    ValueEstimator,
    by_metric,
)
from fairseq_levt.models.exposure_bias.beam_margin import BeamMargin
from fairseq_levt.models.exposure_bias.network import PrefixScorer
from fairseq_levt.models.exposure_bias.schedules import DECAYS, Schedule
from fairseq_levt.models.exposure_bias.sequence_level import SequenceObjective
from fairseq_levt.models.losses.autoregressive import cross_entropy, picked, shifted
from fairseq_levt.plugin import patches
from fairseq_levt.plugin.criteria.base import (
    BITS,
    Criterion,
    Log,
    LossFlags,
    TemperedRewardFlags,
    check_reward_flags,
    mean,
    task_reward,
)
from fairseq_levt.plugin.flags import changed, flag
from fairseq_levt.plugin.models.autoregressive import FairseqAutoregressive, is_autoregressive

_SCORER_WIDTH = 128
_RAML_RATE = 0.03


@dataclass
class ScheduleFlags(LossFlags):
    decay: str = flag("inverse_sigmoid", "linear, exponential or inverse_sigmoid")
    decay_updates: int = flag(10000, "over how many updates the reference's share falls")
    least_reference: float = flag(0.5, "the reference's share at the end of the decay")


class ExposureCriterion(Criterion):
    """The base of these criteria. Validation uses plain cross-entropy, so runs are comparable."""

    def __init__(self, cfg: LossFlags, task: Any) -> None:
        super().__init__(cfg, task)
        self.dictionary = task.target_dictionary

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        if not is_autoregressive(model):
            raise LevtError(
                f"{type(self).__name__} trains autoregressive models; "
                "use --arch transformer, lstm or rnn_seq2seq_base."
            )
        model = FairseqAutoregressive(model, sample["net_input"]["src_tokens"], self.dictionary)
        targets = apply.from_fairseq(sample["target"])[:, 1:]
        if self.training:
            return self.objective(model, targets)
        return self.likelihood(model, targets, targets)

    def objective(self, model: FairseqAutoregressive, targets: Tensor) -> tuple[Tensor, Log]:
        raise NotImplementedError

    def likelihood(
        self, model: FairseqAutoregressive, states: Tensor, labels: Tensor
    ) -> tuple[Tensor, Log]:
        scores = model.scores(shifted(states))
        nll = -picked(scores.detach(), labels).sum()
        log = mean("nll_loss", BITS * nll, apply.lengths(labels).sum())
        return cross_entropy(scores, labels, self.smoothing).sum(), log

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Log]) -> None:
        super().reduce_metrics(logging_outputs)
        if any("nll_loss_total" in log for log in logging_outputs):
            metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters["nll_loss"].avg))


class ScheduledCriterion(ExposureCriterion):
    def __init__(self, cfg: ScheduleFlags, task: Any) -> None:
        super().__init__(cfg, task)
        check_choice("--decay", cfg.decay, DECAYS)
        check_range("--decay-updates", cfg.decay_updates, 1, 1e12)
        check_range("--least-reference", cfg.least_reference, 0, 1)
        self.schedule = Schedule(cfg.decay, cfg.decay_updates, cfg.least_reference)
        self.share = 1.0
        patches.tell_criteria_the_update()

    def follow_update(self, update: int) -> None:
        self.share = self.schedule(update)

    def loss(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Log]:
        loss, log = super().loss(model, sample)
        if self.training:
            log |= mean("reference_share", self.share * sample["nsentences"], sample["nsentences"])
        return loss, log


@register_criterion("scheduled_sampling", dataclass=ScheduleFlags)
class ScheduledSampling(ScheduledCriterion):
    """Scheduled sampling: some of the decoder's inputs are sampled from the model."""

    def objective(self, model: FairseqAutoregressive, targets: Tensor) -> tuple[Tensor, Log]:
        own = roll_in.sampled_positions(targets, self.share)
        states = roll_in.mix_words(model, targets, own, roll_in.noisy_best(1.0))
        return self.likelihood(model, states, targets)


@dataclass
class OracleFlags(ScheduleFlags):
    oracle_level: str = flag("word", "word, or sentence")
    gumbel_noise: float = flag(0.5, "the scale of the noise on a word-level oracle")
    oracle_beam: int = flag(3, "candidates for a sentence-level oracle")


@register_criterion("oracle_words", dataclass=OracleFlags)
class OracleWords(ScheduledCriterion):
    """Replaces some decoder inputs by the model's best words or best-BLEU beam candidate."""

    has_reward = True

    def __init__(self, cfg: OracleFlags, task: Any) -> None:
        super().__init__(cfg, task)
        check_choice("--oracle-level", cfg.oracle_level, ("word", "sentence"))
        check_range("--gumbel-noise", cfg.gumbel_noise, 0, 100)
        check_range("--oracle-beam", cfg.oracle_beam, 1, 100)
        unused = "oracle_beam" if cfg.oracle_level == "word" else "gumbel_noise"
        if unused in changed(cfg, OracleFlags):
            raise LevtError(f"{as_flag(unused)} does not apply to this --oracle-level; drop it.")
        self.cfg, self.bleu = cfg, task_reward("bleu", task)

    def objective(self, model: FairseqAutoregressive, targets: Tensor) -> tuple[Tensor, Log]:
        own = roll_in.sampled_positions(targets, self.share)
        if self.cfg.oracle_level == "word":
            choose = roll_in.noisy_best(self.cfg.gumbel_noise)
            states = roll_in.mix_words(model, targets, own, choose)
        else:
            states = roll_in.mix_sentence(model, targets, own, self.bleu, self.cfg.oracle_beam)
        return self.likelihood(model, states, targets)


@dataclass
class RamlFlags(LossFlags):
    raml_temperature: Optional[float] = flag(None, "the default changes 3%% of the tokens")


@register_criterion("reward_augmented", dataclass=RamlFlags)
class RewardAugmented(ExposureCriterion):
    """Reward-augmented maximum likelihood (RAML): trains on randomly edited references."""

    def __init__(self, cfg: RamlFlags, task: Any) -> None:
        super().__init__(cfg, task)
        self.vocabulary = len(self.dictionary)
        default = roll_in.temperature_for(_RAML_RATE, self.vocabulary)
        self.temperature = default if cfg.raml_temperature is None else cfg.raml_temperature
        check_range("--raml-temperature", self.temperature, 1e-3, 100)

    def objective(self, model: FairseqAutoregressive, targets: Tensor) -> tuple[Tensor, Log]:
        edited = roll_in.perturb(targets, self.temperature, self.vocabulary)
        return self.likelihood(model, edited, edited)


@dataclass
class PolicyGradientFlags(ScheduleFlags, TemperedRewardFlags):
    least_reference: float = flag(0.0, "the reference's share at the end of the decay")
    action_value: str = flag("metric", "metric, critic or discriminator")
    cross_entropy_weight: float = flag(0.2, "weight of the cross-entropy after the prefix")


@register_criterion("sequence_policy_gradient", dataclass=PolicyGradientFlags)
class SequencePolicyGradient(ScheduledCriterion):
    has_reward = True

    def __init__(self, cfg: PolicyGradientFlags, task: Any) -> None:
        super().__init__(cfg, task)
        check_choice("--action-value", cfg.action_value, ("metric", "critic", "discriminator"))
        check_reward_flags(cfg)
        check_range("--cross-entropy-weight", cfg.cross_entropy_weight, 0, 100)
        reward = task_reward(cfg.reward, task)
        value: ValueEstimator = by_metric
        if cfg.action_value != "metric":
            # The critic or discriminator. fairseq trains and stores a criterion's submodules.
            vocabulary = max(len(task.source_dictionary), len(self.dictionary))
            self.judge = PrefixScorer(vocabulary, _SCORER_WIDTH)
            is_critic = cfg.action_value == "critic"
            value = ByCritic(self.judge, reward) if is_critic else ByDiscriminator(self.judge)
        self.sequences = SequenceObjective(
            reward=reward,
            value=value,
            samples=cfg.reward_samples,
            temperature=cfg.reward_temperature,
            label_smoothing=cfg.label_smoothing,
            rest_weight=cfg.cross_entropy_weight,
        )

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> None:
        if state_dict:  # Other criteria store no critic or discriminator.
            super().load_state_dict(state_dict, *args, **kwargs)

    def objective(self, model: FairseqAutoregressive, targets: Tensor) -> tuple[Tensor, Log]:
        longest = model.model.max_decoder_positions() - 1
        limits = (apply.lengths(targets) * 3 // 2 + 4).clamp(max=longest)
        loss, reward = self.sequences(model, model.sources, targets, self.share, limits)
        return loss, mean("reward", reward, len(targets))


@dataclass
class BeamMarginFlags(LossFlags):
    training_beam: int = flag(5, "the beam that the reference must stay on")
    margin: float = flag(1.0, "by how many nats the reference must beat the other hypotheses")
    cross_entropy_weight: float = flag(0.2, "weight of the cross-entropy beside the margin loss")


@register_criterion("beam_search_optimization", dataclass=BeamMarginFlags)
class BeamSearchOptimization(ExposureCriterion):
    def __init__(self, cfg: BeamMarginFlags, task: Any) -> None:
        super().__init__(cfg, task)
        check_range("--training-beam", cfg.training_beam, 1, min(100, len(self.dictionary)))
        check_range("--margin", cfg.margin, 0, 100)
        check_range("--cross-entropy-weight", cfg.cross_entropy_weight, 0, 100)
        self.margins = BeamMargin(
            beam=cfg.training_beam,
            margin=cfg.margin,
            label_smoothing=cfg.label_smoothing,
            likelihood_weight=cfg.cross_entropy_weight,
        )

    def objective(self, model: FairseqAutoregressive, targets: Tensor) -> tuple[Tensor, Log]:
        loss, violations = self.margins(model, targets)
        return loss, mean("violations", violations, len(targets))
