//! The simulator as CubeCL sees it: a runtime whose devices are the models.

use cubecl_common::device::{Device, DeviceId};
use cubecl_core::zspace::{Shape, Strides, striding::has_pitched_row_major_strides};
use cubecl_cpp::cuda::mma::manual::contiguous_elements_cuda;
use cubecl_ir::{ContiguousElements, MmaProperties, TargetProperties, types::MatrixLayout};
use cubecl_server::runtime::Runtime;

use crate::{Model, server::SimServer};

/// The simulator's CubeCL runtime, for code that is generic over one. Otherwise use
/// [`Model::client`].
#[derive(Clone, Copy, Debug)]
pub struct SimRuntime;

impl Runtime for SimRuntime {
    type Server = SimServer;
    type Device = Model;

    fn can_read_tensor(shape: &Shape, strides: &Strides) -> bool {
        has_pitched_row_major_strides(shape, strides)
    }

    fn target_properties() -> TargetProperties {
        let mma = MmaProperties {
            register_size_bits: 32,
            const_plane_size: 32,
            register_layout_a: MatrixLayout::RowMajor,
            register_layout_b: MatrixLayout::ColMajor,
            register_layout_acc: MatrixLayout::RowMajor,
            register_duplication_a: 1,
            register_duplication_b: 1,
            register_duplication_acc: 1,
            contiguous_elements: ContiguousElements::new(contiguous_elements_cuda),
        };
        TargetProperties { mma }
    }

    fn enumerate_devices(_: u16) -> Vec<DeviceId> {
        Model::ALL.iter().map(Device::to_id).collect()
    }
}

/// CubeCL gives each device id one thread, whatever its runtime. A type of our own keeps the
/// simulator from holding up a real GPU.
const DEVICE_TYPE: u16 = 0x51;

impl Device for Model {
    fn from_id(id: DeviceId) -> Self {
        let model = Model::ALL.get(usize::from(id.index_id));
        model.copied().unwrap_or_default()
    }

    fn to_id(&self) -> DeviceId {
        DeviceId {
            type_id: DEVICE_TYPE,
            index_id: *self as u16,
        }
    }
}
