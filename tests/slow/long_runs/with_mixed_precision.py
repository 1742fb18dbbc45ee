"""Lightning's loss scaler skips the one bad batch."""

import lightning
import torch
from common import Net, data, loss_of
from lightning.pytorch.plugins import MixedPrecision


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch, _):
        return loss_of(self.net(batch[0]).float(), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


model = Model()
precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=64.0))
options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(max_steps=40, plugins=[precision], **options)
trainer.fit(model, torch.utils.data.DataLoader(data(bad=395), 16))
print("finite:", all(each.isfinite().all() for each in model.parameters()), trainer.global_step)
