//! What a device is taken for.

use std::sync::Arc;

use tilefeed::{Device, DeviceKind, Plan, Registry};
use tilefeed_sim::Model;

use crate::support::{device, problem};

/// A wgpu adapter, for which CubeCL names a card or does not.
fn adapter(name: &str, has_card: bool) -> Device {
    let mut properties = Model::WebGpu.properties();
    properties.identity.name = name.into();
    properties.identity.fingerprint = "spirv_1_1".into();
    properties.identity.physical = has_card.then(Default::default);
    Arc::new(properties).into()
}

#[test]
fn a_long_sum_is_split_on_llvmpipe_under_any_name() {
    let plan = |device: &Device| {
        let long = problem("1024x1024x1000000 f32 rc");
        Registry::new().unwrap().choose(device, &long).unwrap()
    };
    let plain = plan(&adapter("llvmpipe (LLVM 15.0.6, 256 bits)", false));
    assert!(plain.split_k > 1, "{plain}");
    for (name, has_card) in [
        ("Virtio-GPU Venus (llvmpipe (LLVM 19.1.7, 256 bits))", true),
        ("virgl (LLVMPIPE (LLVM 15.0.7, 256 bits))", true),
        ("zink Vulkan 1.3(llvmpipe (LLVM 17.0.6, 256 bits))", true),
        ("a name that nobody has seen", false),
    ] {
        let device = adapter(name, has_card);
        assert_eq!(device.kind(), DeviceKind::SoftwareDriver, "{name}");
        assert_eq!(plan(&device), plain, "{name}");
    }
    let card = adapter("Virtio-GPU Venus (AMD Radeon RX 7600)", true);
    assert_eq!((card.kind(), plan(&card).split_k), (DeviceKind::Gpu, 1));
    assert_eq!(device(Model::H100).kind(), DeviceKind::Simulator);
}

#[test]
fn a_plan_is_read_back_only_where_its_plug_ins_are_linked() {
    let candidates = Registry::new()
        .unwrap()
        .candidates(&device(Model::H100), &problem("64x512x4096 bf16 rc"));
    let read = |text: &str| serde_json::from_str::<Plan>(text);
    for plan in candidates.iter().step_by(37).map(|each| each.plan) {
        assert_eq!(read(&serde_json::to_string(&plan).unwrap()).unwrap(), plan);
    }
    let text = serde_json::to_string(&candidates[0].plan).unwrap();
    let error = read(&text.replace("tma_partial", "absent")).unwrap_err();
    assert!(error.to_string().contains("`absent` is not linked"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_card_with_no_toolkit_is_an_error_and_leaves_the_tensors_as_they_were() {
    use tilefeed::{DType, Error, Matrix, Unusable};

    // With no kernel to compile, this needs nothing but the stand-in.
    let machine = tilefeed_stand_in::StandIn::new(90).setting("CUDA_PATH", "/nowhere");
    let _ = machine.run_test(|| {
        let client = cubecl::Device::cuda(0).unwrap().client();
        let handles = [1, 2, 3].map(|byte| client.create_from_slice(&[byte; 128]));
        let [a, b, out] = (handles.each_ref()).map(|it| Matrix::row_major(it, &[8, 8], DType::F16));
        let error = tilefeed::matmul(&client, a, b, out).unwrap_err();
        assert!(matches!(
            error,
            Error::Device(Unusable::NoNvrtc | Unusable::NoHeader(_))
        ));
        crate::support::assert_says(error, &["CUDA toolkit"]);
        for (handle, byte) in handles.into_iter().zip(1..) {
            assert_eq!(client.read_one(handle).unwrap()[..], [byte; 128]);
        }
    });
}
