//! What is refused before launch, and in which words; and the limits just short of refusal.

use cubecl::ir::{ElemType, UIntKind};
use cubecl::zspace::Tiling;
use tilefeed::DType::{F16, F32, F64, I8};
use tilefeed::host::{Coverage, DeviceMatrix, HostMatrix, Reference, Tolerance};
use tilefeed::{
    Decline, Device, Engine, Geometry, Matmul, Matrix, Plan, ReaderMode, TensorError, Tile,
    ValidPlan,
};
use tilefeed_conformance::Case;
use tilefeed_sim::Model;

use crate::{assert_passes, choose, registry};

fn decline(model: Model, case: &Case, plan: Plan) -> Decline {
    let device = Device::new(&model.client());
    ValidPlan::new(
        registry().plugins(),
        &device,
        &case.matmul.problem().unwrap(),
        &plan,
    )
    .unwrap_err()
}

fn hopper(strategy: &'static str) -> Plan {
    Plan::new(
        strategy,
        "load_only_first",
        Engine::Wgmma,
        Tile::new(64, 64, 64),
        3,
    )
}

#[test]
fn wide_copies_name_the_operand_and_the_figure() {
    let square = || Case::new("", [64, 64, 64], F16, "rr");
    let reason = |strategy, case: Case| decline(Model::H100, &case, hopper(strategy)).to_string();
    assert_eq!(
        reason("tma_partial", square().with(|it| it.a.strides[0] = 65)),
        "A's row pitch is 130 bytes; TMA needs a multiple of 16"
    );
    assert_eq!(
        reason("tma_partial", Case::new("", [60, 64, 64], F16, "cr")),
        "A's row pitch is 120 bytes; TMA needs a multiple of 16"
    );
    assert_eq!(
        reason("tma_partial", square().with(|it| it.b.offset = 1)),
        "B's offset is 2 bytes; TMA needs a multiple of 16"
    );
    assert_eq!(
        reason("async_barrier", square().with(|it| it.a.offset = 1)),
        "A's offset is 2 bytes; cp.async needs a multiple of 4"
    );
    let tiled = square().with(|it| it.b = Geometry::tiled(&[64, 64], [24, 64], F16).unwrap());
    assert!(reason("tma_partial", tiled).starts_with("B's stored tiles have 24 rows"));
}

#[test]
fn strict_mode_declines_what_relaxed_mode_guards() {
    // B's 24 rows of 8 chunks are a round and a half for a warpgroup.
    let case = Case::new("uneven", [64, 24, 128], F16, "rc").pin(|pins| {
        (pins.strategy, pins.engine) = (Some("async_barrier".into()), Some(Engine::Wgmma));
        (pins.tile, pins.role) = (Some(Tile::new(64, 24, 64)), Some("load_only_first"));
    });
    let mut plan = assert_passes(Model::H100, &case);
    plan.reader_mode = ReaderMode::Strict;
    assert!(matches!(
        decline(Model::H100, &case, plan),
        Decline::Uneven {
            pieces: 192,
            units: 128,
            ..
        }
    ));
    plan.tile.n = 32;
    assert!(
        ValidPlan::new(
            registry().plugins(),
            &Device::new(&Model::H100.client()),
            &case.matmul.problem().unwrap(),
            &plan
        )
        .is_ok()
    );
}

#[test]
fn a_device_says_what_it_lacks() {
    let why = choose(Model::WebGpu, &Case::new("", [8; 3], F64, "rc")).unwrap_err();
    assert!(why.contains("the device has no f64"), "{why}");
    assert_eq!(
        decline(
            Model::A100,
            &Case::new("", [64; 3], F16, "rc"),
            hopper("sync_strided")
        ),
        Decline::Lacks("wgmma (sm_90a)")
    );
}

#[test]
fn a_tile_that_exceeds_shared_memory_gives_way_to_a_smaller_one() {
    let case = Case::new("16 KiB", [512; 3], F32, "rr");
    let large = Plan::new(
        "sync_strided",
        "main_flow_only",
        Engine::Unit,
        Tile::new(128, 128, 16),
        2,
    );
    assert!(matches!(
        decline(Model::WebGpu, &case, large),
        Decline::Limit {
            needs: 32_768,
            limit: 16_384,
            ..
        }
    ));
    assert_passes(Model::WebGpu, &case);
}

#[test]
fn offsets_past_32_bits_get_wide_addresses_or_a_refusal() {
    let client = Model::H100.client();
    for (batches, address) in [
        (8191, UIntKind::U32),
        (8193, UIntKind::U64),
        (16_385, UIntKind::U64),
    ] {
        let case = Case::new("", [512, 512, 1], F16, "rr").batched(batches, batches);
        let plan = choose(Model::H100, &case).unwrap();
        let kernel = plan
            .kernel(
                &client,
                registry().plugins(),
                &case.matmul.problem().unwrap(),
            )
            .unwrap();
        assert_eq!(kernel.address_type(), ElemType::UInt(address));
        let on_webgpu = choose(Model::WebGpu, &case);
        assert_eq!(
            on_webgpu.is_err_and(|why| why.contains("64-bit addresses")),
            address == UIntKind::U64
        );
    }
}

/// The buffers are gigabytes long, but only their ends are ever touched.
#[test]
fn a_batch_more_than_2_to_the_32_elements_away_is_right() {
    const FAR: usize = (1 << 32) + 4096;
    let client = Model::H100.client();
    let near = Geometry::row_major(&[16, 16], F16);
    let far = Geometry::strided(&[2, 16, 16], &[FAR, 16, 1], F16);
    let second = |matrix: &DeviceMatrix| DeviceMatrix {
        handle: matrix.handle.clone().offset_start(2 * FAR as u64),
        geometry: near.clone(),
    };

    let [a, b] = [1, 2].map(|seed| HostMatrix::integers(near.clone(), seed));
    let far_a = DeviceMatrix::empty(&client, far.clone());
    let bytes = || cubecl::bytes::Bytes::from_bytes_vec(a.bytes().to_vec());
    client.write(&far_a.handle.clone().offset_end(2 * FAR as u64), bytes());
    client.write(&second(&far_a).handle, bytes());
    let reference = Reference::new(&Matmul::new(&a, &b, &a), Coverage::All).unwrap();
    let out = DeviceMatrix::empty(&client, far);
    for strategy in crate::strategies() {
        client.write(
            &second(&out).handle,
            cubecl::bytes::Bytes::from_bytes_vec(vec![0xFF; 512]),
        );
        let case =
            Case::new("", [16; 3], F16, "rr").pin(|pins| pins.strategy = Some(strategy.into()));
        let matmul = Matmul::new(far_a.matrix(), b.upload(&client).matrix(), out.matrix());
        case.registry(&registry()).launch(&client, &matmul).unwrap();
        let verdict = reference.check(&second(&out).download(&client).unwrap(), Tolerance::Exact);
        assert_eq!(verdict.wrong, 0, "{strategy}: {verdict}");
    }
}

#[test]
fn more_batches_than_a_webgpu_grid_holds_are_right() {
    let case = Case::new("many batches", [2, 3, 4], F32, "rc").batched(65_537, 65_537);
    assert_passes(
        Model::WebGpu,
        &case.pin(|pins| pins.tile = Some(Tile::new(16, 32, 8))),
    );
}

#[test]
fn memory_that_cannot_be_used_safely_is_refused() {
    let client = Model::H100.client();
    let [first, second, third] = [(); 3].map(|()| client.empty(256));
    let square = |handle| Matrix::row_major(handle, &[8, 8], F32);
    let refusal = |a, b, out| Matmul::new(a, b, out).check(&client).err();

    assert_eq!(
        refusal(square(&first), square(&first), square(&third)),
        None
    );
    assert_eq!(
        refusal(
            square(&first),
            square(&second),
            square(&second).transposed()
        ),
        Some(TensorError::Overlap { name: "B" })
    );
    let short = first.clone().offset_end(4);
    assert_eq!(
        refusal(square(&short), square(&second), square(&third)),
        Some(TensorError::ShortBinding {
            name: "A",
            needs: 256,
            has: 252
        })
    );
    let split = client.empty(512).offset_start(2);
    assert!(matches!(
        refusal(square(&split), square(&second), square(&third)),
        Some(TensorError::SplitElement { .. })
    ));
    let foreign = Model::A100.client().empty(256);
    assert_eq!(
        refusal(square(&first), square(&foreign), square(&third)),
        Some(TensorError::OtherDevice { name: "B" })
    );

    let shifted_c = Matmul::new(square(&first), square(&second), square(&third))
        .beta(1.0, square(&third).transposed());
    assert_eq!(
        shifted_c.check(&client).err(),
        Some(TensorError::Overlap { name: "C" })
    );
}

#[test]
fn tensors_that_are_no_product_are_refused() {
    type Change<'a> = &'a dyn Fn(&mut Matmul<Geometry>);
    let matrix = |shape: &[usize]| Geometry::row_major(shape, F32);
    let good = || Matmul::new(matrix(&[2, 3]), matrix(&[3, 4]), matrix(&[2, 4]));
    let refusal = |change: Change| {
        let mut matmul = good();
        change(&mut matmul);
        matmul.problem().unwrap_err().to_string()
    };
    let cases: [(Change, &str); 11] = [
        (&|it| it.a = matrix(&[3]), "at least two dimensions"),
        (&|it| it.a.strides.clear(), "2 dimensions but 0 strides"),
        (&|it| it.b = matrix(&[5, 4]), "A's columns and B's rows"),
        (
            &|it| (it.a, it.b) = (matrix(&[2, 2, 3]), matrix(&[3, 3, 4])),
            "do not broadcast",
        ),
        (&|it| it.out = matrix(&[4, 2]), "the product is [2, 4]"),
        (&|it| it.out.strides[0] = 3, "over each other"),
        (
            &|it| it.bias = Some(matrix(&[2])),
            "does not broadcast to [2, 4]",
        ),
        (&|it| it.beta = 1.0, "there is no C"),
        (&|it| it.b.dtype = I8, "B is i8 and has no scale"),
        (&|it| it.a.strides[0] = usize::MAX, "span in elements"),
        (
            &|it| (it.a, it.out) = (matrix(&[1 << 31, 3]), matrix(&[1 << 31, 4])),
            "M is 2147483648",
        ),
    ];
    for (change, words) in cases {
        assert!(refusal(change).contains(words), "{}", refusal(change));
    }
}

#[test]
fn a_binding_that_cubecl_tiled_is_a_packed_matrix() {
    let handle = Model::H100.client().empty(2 * 3 * 8 * 16 * 2);
    let stored =
        cubecl::std::tensor::TensorHandle::new_contiguous([2, 3, 8, 16], handle, F16.into())
            .binding();
    let tiled = |fragments: &[usize]| {
        Matrix::new(
            stored
                .clone()
                .with_tiling(Tiling::new(fragments).unwrap())
                .unwrap(),
            F16,
        )
    };
    assert_eq!(
        tiled(&[2, 2]).unwrap().geometry(),
        Geometry::tiled(&[16, 48], [8, 16], F16).unwrap()
    );
    assert!(matches!(tiled(&[1, 3]), Err(TensorError::Tiling(_))));
}
