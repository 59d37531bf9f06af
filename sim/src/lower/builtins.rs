//! What a kernel learns from its launch: its position, its scalars and its tensors' shapes.

use cubecl_ir::{
    Builtin,
    dialect::general::{BufferLenOp, ReadBuiltinOp, ReadScalarOp, ShapeOp, StrideOp},
    interfaces::ScalarType,
    settings::Dim3,
};
use pliron::r#type::{Typed, type_cast};

use super::{Lowering, Node, Result};
use crate::{
    fault::fault,
    lanes::{LANES, Reg},
    program::{Op, Special},
    scalar::Scalar,
};

impl Lowering<'_> {
    pub(super) fn builtin(&mut self, node: &Node) -> Result<Vec<Reg>> {
        let builtin = self.view::<ReadBuiltinOp>(node).builtin(self.ctx).0;
        let scalar = self.result_shape(node)?.scalar;
        Ok(self.position(builtin, scalar))
    }

    pub(super) fn special(&mut self, special: Special) -> Reg {
        self.b.produce(Op::Special(special), 1, &[])[0]
    }

    pub(super) fn position(&mut self, builtin: Builtin, scalar: Scalar) -> Vec<Reg> {
        use Builtin::*;
        let cube = self.settings.cube_dim;
        let cluster = self.settings.cluster_dim.unwrap_or(Dim3::new_single());
        let mut scale_add = |a, factor, b: Option<Builtin>| {
            let (a, factor) = (self.position(a, scalar), self.position(factor, scalar));
            let product = self.b.binary("i_mul", scalar, &a, &factor);
            let b = b.map(|b| self.position(b, scalar));
            b.map_or(product.clone(), |b| {
                self.b.binary("i_add", scalar, &product, &b)
            })
        };
        let word = match builtin {
            AbsolutePos => return scale_add(CubePos, CubeDim, Some(UnitPos)),
            AbsolutePosX => return scale_add(CubePosX, CubeDimX, Some(UnitPosX)),
            AbsolutePosY => return scale_add(CubePosY, CubeDimY, Some(UnitPosY)),
            AbsolutePosZ => return scale_add(CubePosZ, CubeDimZ, Some(UnitPosZ)),
            CubeCount => {
                let layer = scale_add(CubeCountX, CubeCountY, None);
                let layers = self.position(CubeCountZ, scalar);
                return self.b.binary("i_mul", scalar, &layer, &layers);
            }
            CubePos => {
                let row = scale_add(CubePosZ, CubeCountY, Some(CubePosY));
                let [width, x] = [CubeCountX, CubePosX].map(|part| self.position(part, scalar));
                let start = self.b.binary("i_mul", scalar, &row, &width);
                return self.b.binary("i_add", scalar, &start, &x);
            }
            UnitPos => self.special(Special::UnitPos),
            UnitPosX => self.digit(Special::UnitPos, 1, cube.x),
            UnitPosY => self.digit(Special::UnitPos, cube.x, cube.y),
            UnitPosZ => self.digit(Special::UnitPos, cube.x * cube.y, cube.z),
            UnitPosPlane => self.digit(Special::UnitPos, 1, LANES as u32),
            PlanePos => self.digit(Special::UnitPos, LANES as u32, 1 << 31),
            CubePosCluster => self.special(Special::ClusterRank),
            CubePosClusterX => self.digit(Special::ClusterRank, 1, cluster.x),
            CubePosClusterY => self.digit(Special::ClusterRank, cluster.x, cluster.y),
            CubePosClusterZ => self.digit(Special::ClusterRank, cluster.x * cluster.y, cluster.z),
            CubePosX => self.special(Special::CubePos(0)),
            CubePosY => self.special(Special::CubePos(1)),
            CubePosZ => self.special(Special::CubePos(2)),
            CubeCountX => self.special(Special::CubeCount(0)),
            CubeCountY => self.special(Special::CubeCount(1)),
            CubeCountZ => self.special(Special::CubeCount(2)),
            CubeDim => self.b.constant(cube.num_elems()),
            CubeDimX => self.b.constant(cube.x),
            CubeDimY => self.b.constant(cube.y),
            CubeDimZ => self.b.constant(cube.z),
            CubeClusterDim => self.b.constant(cluster.num_elems()),
            CubeClusterDimX => self.b.constant(cluster.x),
            CubeClusterDimY => self.b.constant(cluster.y),
            CubeClusterDimZ => self.b.constant(cluster.z),
            PlaneDim => self.b.constant(LANES as u32),
        };
        self.b.cast(&[word], Scalar::U32, scalar)
    }

    /// `position / step % extent`
    fn digit(&mut self, position: Special, step: u32, extent: u32) -> Reg {
        let position = self.special(position);
        let [step, extent] = [step, extent].map(|value| self.b.constant(value));
        let steps = self.b.binary("u_div", Scalar::U32, &[position], &[step]);
        self.b.binary("u_rem", Scalar::U32, &steps, &[extent])[0]
    }

    pub(super) fn read_info(&mut self, node: &Node) -> Result<Vec<Reg>> {
        let (ctx, info) = (self.ctx, self.info);
        let scalar = self.result_shape(node)?.scalar;
        let missing = || {
            fault!(
                Launch,
                "the kernel reads a scalar or shape that it never declared"
            )
        };
        let (field, index) = match node.name {
            "read_scalar" => {
                let op: ReadScalarOp = self.view(node);
                let ty = node.result.ok_or_else(missing)?.get_type(ctx).deref(ctx);
                let element = type_cast::<dyn ScalarType>(&*ty).map(|ty| ty.elem_type(ctx));
                let field = info.scalars.iter().find(|field| Some(field.ty) == element);
                (field.copied(), op.id(ctx).0)
            }
            "buffer_len" => {
                let buffer = self.view::<BufferLenOp>(node).buffer_idx(ctx).0;
                (info.sized_meta, info.buffer_len_index(buffer))
            }
            "shape" => {
                let buffer = self.view::<ShapeOp>(node).buffer_idx(ctx).0;
                (info.sized_meta, info.shape_offset_index(buffer))
            }
            _ => {
                let buffer = self.view::<StrideOp>(node).buffer_idx(ctx).0;
                (info.sized_meta, info.stride_offset_index(buffer))
            }
        };
        let read = Op::Info {
            cell_size: scalar.cell_size() as u8,
        };
        let offset = field.ok_or_else(missing)?.offset + index * scalar.size();
        let offset = self.b.constant(offset as u32);
        let value = self.b.produce(read, scalar.cells(), &[offset]);
        if node.operands.is_empty() {
            return Ok(value);
        }
        // That was the place of the tensor's first dimension in the table of shapes and strides.
        let dimension = self.word(node, 0)?;
        let index = self.b.scale_add(dimension, 1, value[0]);
        let table = self.b.constant(info.dynamic_meta_offset as u32);
        let offset = self.b.scale_add(index, scalar.size() as u32, table);
        Ok(self.b.produce(read, scalar.cells(), &[offset]))
    }
}
