"""Reinforcement learning with Stable-Baselines3, in Gymnasium's simplest environments."""

from loops import STEPS
from sb3_contrib import QRDQN, TRPO, CrossQ, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3


def small(**options):
    """The algorithms write to the `policy_kwargs` that they are given."""
    return {"policy_kwargs": {"net_arch": [16]}, "seed": 0, **options}


ROLLOUTS = {"n_steps": 32, "batch_size": 16}
REPLAY = {"batch_size": 16, "learning_starts": 20, "train_freq": 1, "buffer_size": 100}


def test_a2c():
    A2C("MlpPolicy", "CartPole-v1", **small(n_steps=4)).learn(4 * STEPS)


def test_ppo():
    options = small(n_epochs=5, use_sde=True, ent_coef=0.01, **ROLLOUTS)
    PPO("MlpPolicy", "Pendulum-v1", **options).learn(64)


def test_recurrent_ppo():
    sizes = {"policy_kwargs": {"net_arch": [8], "lstm_hidden_size": 8}}
    RecurrentPPO("MlpLstmPolicy", "CartPole-v1", n_epochs=5, **small(**ROLLOUTS, **sizes)).learn(64)


def test_trpo():
    options = small(n_critic_updates=5, cg_max_steps=3, **ROLLOUTS)
    TRPO("MlpPolicy", "CartPole-v1", **options).learn(64)


def test_dqn():
    DQN("MlpPolicy", "CartPole-v1", target_update_interval=5, **small(**REPLAY)).learn(20 + STEPS)


def test_quantile_dqn():
    QRDQN("MlpPolicy", "CartPole-v1", **small(**REPLAY)).learn(20 + STEPS)


def test_sac():
    SAC("MlpPolicy", "Pendulum-v1", **small(**REPLAY)).learn(20 + STEPS)


def test_td3():
    TD3("MlpPolicy", "Pendulum-v1", **small(**REPLAY)).learn(20 + STEPS)


def test_crossq():
    CrossQ("MlpPolicy", "Pendulum-v1", **small(**REPLAY)).learn(20 + STEPS)
