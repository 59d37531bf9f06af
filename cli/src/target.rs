//! The devices that a command can run on, found and opened without a panic.

use std::{fmt, panic, str::FromStr};

use cubecl::device::{DeviceUnavailable, WgpuDevice, WgpuDeviceKind};
use cubecl::prelude::Client;
use serde::{Serialize, Serializer, ser::SerializeMap};
use tilefeed::Device;
pub use tilefeed::DeviceKind as Kind;
use tilefeed_sim::Model;

use crate::Error;

/// A device as `--device` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceName {
    Cuda(usize),
    /// The adapters are numbered from discrete GPUs down to software drivers.
    Wgpu(usize),
    Sim(Model),
}

/// Why a device cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("this program was built without the `{0}` feature")]
    NotBuilt(&'static str),
    #[error("this machine has {count} {what}; `tilefeed devices` lists what there is")]
    Absent { what: &'static str, count: usize },
    #[error("it is there, but {0}")]
    Unusable(#[from] tilefeed::Unusable),
    #[error("its driver did not start")]
    Driver,
}

/// An open device. In JSON it is the keys `device`, `device_name` and `device_kind`, to flatten.
#[derive(Clone)]
pub struct Target {
    pub name: DeviceName,
    pub kind: Kind,
    pub client: Client,
    pub device: Device,
}

impl DeviceName {
    /// Every device of this machine: CUDA's, then wgpu's, then the simulator's.
    pub fn all() -> impl Iterator<Item = Self> {
        let cards = (0..).take_while(|&index| cubecl::Device::cuda(index).is_ok());
        (cards.map(Self::Cuda))
            .chain((0..wgpu_adapters().len()).map(Self::Wgpu))
            .chain(Model::ALL.map(Self::Sim))
    }

    pub fn open(self) -> Result<Target, Error> {
        let client = self
            .connect()
            .map_err(|why| Error::Unavailable(self, why))?;
        let device = Device::new(&client);
        Ok(Target {
            name: self,
            kind: device.kind(),
            device,
            client,
        })
    }

    /// CubeCL panics when asked for a client of a device that is absent, so this looks first.
    fn connect(self) -> Result<Client, Unavailable> {
        let device = match self {
            Self::Sim(model) => return Ok(model.client()),
            Self::Cuda(index) => cubecl::Device::cuda(index).map_err(|why| match why {
                DeviceUnavailable::NotLinked(_) => Unavailable::NotBuilt("cuda"),
                DeviceUnavailable::NoSuchDevice {
                    available: count, ..
                } => Unavailable::Absent {
                    what: "CUDA devices",
                    count,
                },
            })?,
            Self::Wgpu(_) if !cfg!(feature = "wgpu") => return Err(Unavailable::NotBuilt("wgpu")),
            Self::Wgpu(index) => {
                let adapters = wgpu_adapters();
                let (what, count) = ("wgpu adapters", adapters.len());
                let adapter = adapters
                    .into_iter()
                    .nth(index)
                    .ok_or(Unavailable::Absent { what, count })?;
                adapter.into()
            }
        };
        let client = panic::catch_unwind(|| device.client()).map_err(|_| Unavailable::Driver)?;
        tilefeed::probe(&client)?;
        Ok(client)
    }
}

fn wgpu_adapters() -> Vec<WgpuDevice> {
    let adapter = |device| match device {
        cubecl::Device::Wgpu(adapter) => Some(adapter),
        _ => None,
    };
    let mut adapters: Vec<_> = cubecl::Device::enumerate_all()
        .into_iter()
        .filter_map(adapter)
        .collect();
    adapters.sort_by_key(|adapter| match adapter.kind {
        WgpuDeviceKind::DiscreteGpu(_) => 0,
        WgpuDeviceKind::IntegratedGpu(_) => 1,
        WgpuDeviceKind::Cpu => 3,
        _ => 2,
    });
    adapters
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let index = |index: &str| {
            index
                .parse()
                .map_err(|_| format!("`{index}` is not a device's number"))
        };
        match text.split_once(':') {
            None if text == "cuda" => Ok(Self::Cuda(0)),
            None if text == "wgpu" => Ok(Self::Wgpu(0)),
            None if text == "sim" => Ok(Self::Sim(Model::default())),
            Some(("cuda", number)) => index(number).map(Self::Cuda),
            Some(("wgpu", number)) => index(number).map(Self::Wgpu),
            Some(("sim", model)) => model
                .parse()
                .map(Self::Sim)
                .map_err(|error| error.to_string()),
            _ => Err(match text.parse::<Model>() {
                Ok(model) => format!("write sim:{model} for the simulated one, or cuda[:N] or wgpu[:N] for a real one"),
                Err(_) => "a device is auto, cuda[:N], wgpu[:N] or sim[:MODEL], as in sim:h100; `tilefeed devices` lists them".into(),
            }),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(index) => write!(f, "cuda:{index}"),
            Self::Wgpu(index) => write!(f, "wgpu:{index}"),
            Self::Sim(model) => write!(f, "sim:{model}"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} ({})", self.name, self.device.name(), self.kind)
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(3))?;
        map.serialize_entry("device", &self.name.to_string())?;
        map.serialize_entry("device_name", self.device.name())?;
        map.serialize_entry("device_kind", &self.kind)?;
        map.end()
    }
}
