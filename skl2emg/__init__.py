from skl2emg.descriptors import *
from skl2emg.encoding import *
from skl2emg.matching import *
from skl2emg.transport import *
from skl2emg.mixture import Mixture
__version__ = "0.1.0"
