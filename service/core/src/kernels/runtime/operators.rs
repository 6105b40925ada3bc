//! Registering the kernels as custom operators, under the names that one file gave its functions.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{from_ref, null_mut};
use std::sync::Mutex;

use ort_sys::{
    ONNXTensorElementDataType as ElementType, ORT_API_VERSION, OrtApi, OrtApiBase, OrtCustomOp, OrtCustomOpDomain,
    OrtCustomOpInputOutputCharacteristic as Arity, OrtKernelContext, OrtKernelInfo, OrtMemType, OrtSessionOptions,
    OrtStatusPtr,
};

use super::tensor::Element;
use super::{API, Attributes, Call, as_status, fetch_text, ort};
use crate::kernels::count::Count;
use crate::kernels::embed::Embed;
use crate::kernels::lookup::Lookup;
use crate::kernels::numbers::Numbers;
use crate::kernels::pool::Pool;
use crate::kernels::{Kernel, Result};

const DOMAIN: &CStr = c"rawserve";
/// The session's setting that lists the functions to replace, with commas between: `Lookup_0,Pool_1`.
const FUNCTIONS: &CStr = c"rawserve.kernels";

/// The address of the domain for each such list. A domain must outlive its sessions, so it is never freed.
static DOMAINS: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

/// What `SessionOptions.register_custom_ops_library` calls. A runtime that is too old gets no kernels.
///
/// # Safety
/// Both pointers are ONNX Runtime's own.
#[unsafe(no_mangle)]
unsafe extern "system" fn RegisterCustomOps(options: *mut OrtSessionOptions, base: *const OrtApiBase) -> OrtStatusPtr {
    // SAFETY: the table of functions is null, or lives as long as the runtime's library.
    let Some(api) = (unsafe { ((*base).GetApi)(ORT_API_VERSION).as_ref() }) else { return OrtStatusPtr::default() };
    API.get_or_init(|| api);
    as_status(|| {
        // SAFETY: the buffer is null, or holds `size` bytes.
        let names = fetch_text(|text, size| unsafe {
            ort!(GetSessionConfigEntry(options, FUNCTIONS.as_ptr(), text.cast(), size))
        })?;
        let mut domains = DOMAINS.lock().map_err(|error| error.to_string())?;
        if !domains.contains_key(&names) {
            domains.insert(names.clone(), make_domain(&names)? as usize);
        }
        // SAFETY: the domain was made by `make_domain`, and lives for ever.
        unsafe { ort!(AddCustomOpDomain(options, domains[&names] as *mut OrtCustomOpDomain)) }
    })
}

/// A function of an unknown kind keeps its body.
fn make_domain(names: &str) -> Result<*mut OrtCustomOpDomain> {
    let mut domain = null_mut();
    // SAFETY: the name is a C string.
    unsafe { ort!(CreateCustomOpDomain(DOMAIN.as_ptr(), &mut domain))? };
    for name in names.split(',') {
        let callbacks = match name.split('_').next() {
            Some("Lookup") => callbacks::<Lookup>(),
            Some("Embed") => callbacks::<Embed>(),
            Some("Pool") => callbacks::<Pool>(),
            Some("Numbers") => callbacks::<Numbers>(),
            Some("Count") => callbacks::<Count>(),
            _ => continue,
        };
        let operator = Box::leak(Box::new(Operator { callbacks, name: CString::new(name).unwrap_or_default() }));
        // SAFETY: an operator starts with its callbacks, and lives for ever.
        unsafe { ort!(CustomOpDomain_Add(domain, from_ref(operator).cast()))? };
    }
    Ok(domain)
}

#[repr(C)]
struct Operator {
    callbacks: OrtCustomOp,
    name: CString,
}

/// An operator with any number of inputs of any types, which the kernel checks, and any number of outputs.
fn callbacks<K: Kernel>() -> OrtCustomOp {
    macro_rules! always {
        ($type:ty = $value:expr $(, $index:ty)?) => {{
            extern "system" fn answer(_: *const OrtCustomOp $(, _: $index)?) -> $type {
                $value
            }
            Some(answer as _)
        }};
    }
    OrtCustomOp {
        version: ORT_API_VERSION,
        GetName: Some(name),
        GetExecutionProviderType: always!(*const c_char = c"CPUExecutionProvider".as_ptr()),
        GetInputTypeCount: always!(usize = 1),
        GetInputType: always!(ElementType = ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, usize),
        GetInputCharacteristic: always!(Arity = Arity::INPUT_OUTPUT_VARIADIC, usize),
        GetInputMemoryType: always!(OrtMemType = OrtMemType::OrtMemTypeDefault, usize),
        GetVariadicInputMinArity: always!(c_int = 1),
        GetVariadicInputHomogeneity: always!(c_int = 0),
        GetOutputTypeCount: always!(usize = 1),
        GetOutputType: Some(output_type::<K>),
        GetOutputCharacteristic: always!(Arity = Arity::INPUT_OUTPUT_VARIADIC, usize),
        GetVariadicOutputMinArity: always!(c_int = 1),
        GetVariadicOutputHomogeneity: always!(c_int = 1),
        GetStartVersion: always!(c_int = 1),
        GetEndVersion: always!(c_int = 1),
        CreateKernelV2: Some(create::<K>),
        KernelComputeV2: Some(compute::<K>),
        KernelDestroy: Some(destroy::<K>),
        CreateKernel: None,
        KernelCompute: None,
        InferOutputShapeFn: None,
        GetMayInplace: None,
        ReleaseMayInplace: None,
        GetAliasMap: None,
        ReleaseAliasMap: None,
    }
}

unsafe extern "system" fn name(operator: *const OrtCustomOp) -> *const c_char {
    // SAFETY: the runtime hands back the pointer that `make_domain` gave it.
    unsafe { (*operator.cast::<Operator>()).name.as_ptr() }
}

extern "system" fn output_type<K: Kernel>(_: *const OrtCustomOp, _: usize) -> ElementType {
    K::Element::TYPE
}

unsafe extern "system" fn create<K: Kernel>(
    _: *const OrtCustomOp,
    _: *const OrtApi,
    info: *const OrtKernelInfo,
    kernel: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: both pointers are valid during this call. The runtime destroys the kernel even if it stays null.
    unsafe {
        *kernel = null_mut();
        as_status(|| K::new(&Attributes(&*info)).map(|made| *kernel = Box::into_raw(Box::new(made)).cast()))
    }
}

unsafe extern "system" fn compute<K: Kernel>(kernel: *mut c_void, context: *mut OrtKernelContext) -> OrtStatusPtr {
    // SAFETY: the kernel is what `create` made, and the context is valid until this call returns.
    as_status(|| unsafe { (*kernel.cast::<K>()).run(&Call::new(context)?) })
}

unsafe extern "system" fn destroy<K: Kernel>(kernel: *mut c_void) {
    if !kernel.is_null() {
        // SAFETY: it is the box that `create` made, and no run uses it any more.
        drop(unsafe { Box::from_raw(kernel.cast::<K>()) });
    }
}
