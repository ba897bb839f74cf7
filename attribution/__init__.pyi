from .convert import convert_model as convert_model
from .inference.attribute_files import attribute as attribute
from .inference.attributor import Attributor as Attributor
from .inference.attributor import load_attributor as load_attributor
from .sources.source import ModelOptions as ModelOptions
from .training.torch_dataset import AttributionDataset as AttributionDataset
from .training.train import train as train
