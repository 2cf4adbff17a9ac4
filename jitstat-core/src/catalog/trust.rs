//! How long the answer to each type of query can be kept, going by the source of OpenJ9's client.

use strum::Display;

use super::{OVERFLOW_TYPE, unnamed_id};

/// Their answers are fixed once a class is loaded. Only these, and profiles, are kept for a client.
const FACTS_OF_CLASSES: [&str; 31] = [
    "ClassEnv_flattenedArrayElementSize",
    "ClassEnv_getITable",
    "ClassEnv_iTableNext",
    "ClassEnv_iTableOf",
    "ClassEnv_iTableRomClass",
    "ClassEnv_indexedSuperClassOf",
    "ClassEnv_superClassesOf",
    "CompInfo_getMethodBytecodeSize",
    "CompInfo_isJNINative",
    "CompInfo_isJSR292",
    "VM_getBytecodePC",
    "VM_getClassFromMethodBlock",
    "VM_getClassOfMethod",
    "VM_getInstanceFieldOffset",
    "VM_getInterpreterVTableSlot",
    "VM_getLineNumberForMethodAndByteCodeIndex",
    "VM_getMethodFromClass",
    "VM_getMethodSize",
    "VM_getMethods",
    "VM_getOSRFrameSizeInBytes",
    "VM_getROMMethodFromRAMMethod",
    "VM_getReferenceSlotsInClass",
    "VM_getResolvedVirtualMethod",
    "VM_getStaticFieldAddress",
    "VM_instanceOfOrCheckCastNoCacheUpdate",
    "VM_isClassArray",
    "VM_isLambdaFormGeneratedMethod",
    "VM_isThunkArchetype",
    "VM_numInterfacesImplemented",
    "VM_printTruncatedSignature",
    "VM_scanReferenceSlotsInClassForOffset",
];
/// They read the heap, or state that changes while the JVM runs.
const READ_CHANGING_STATE: [&str; 16] = [
    "CompInfo_getInvocationCount",
    "CompInfo_getJ9MethodExtra",
    "CompInfo_getJ9MethodStartPC",
    "CompInfo_getPCIfCompiled",
    "CompInfo_isCompiled",
    "VM_classInitIsFinished",
    "VM_dereferenceStaticAddress",
    "VM_getArrayLengthInElements",
    "VM_getClassFromJavaLangClass",
    "VM_getInt32FieldAt",
    "VM_getInt64FieldAt",
    "VM_getJ2IThunk",
    "VM_getObjectClass",
    "VM_getObjectClassAt",
    "VM_getVFTEntry",
    "VM_needsInvokeExactJ2IThunk",
];
/// They have the client make a mirror, though their names do not say so.
const MAKE_MIRRORS: [&str; 12] = [
    "mirrorResolvedJ9Method",
    "CodeGenerator_assignKeepaliveConstRefLabels",
    "CodeGenerator_getConstProvenanceEdges",
    "ResolvedMethod_getMultipleResolvedMethods",
    "ResolvedMethod_getResolvedDynamicMethod",
    "ResolvedMethod_getResolvedHandleMethod",
    "ResolvedMethod_getResolvedImplementorMethods",
    "ResolvedMethod_getResolvedVirtualMethod",
    "ResolvedRelocatableMethod_createResolvedRelocatableJ9Method",
    "VM_createMethodHandleArchetypeSpecimen",
    "VM_targetMethodFromInvokeCacheArrayMemberNameObj",
    "runFEMacro_invokeDirectHandleDirectCall",
];
/// After the family's prefix.
const WRITING_VERBS: [&str; 10] = [
    "set",
    "addHint",
    "store",
    "mark",
    "report",
    "revert",
    "commit",
    "clear",
    "increase",
    "compareAndSwap",
];
/// They write, though their names do not say so.
const WRITE: [&str; 3] = [
    "AOTCache_getRAMClassFromClassRecordBatch",
    "SharedCache_rememberClass",
    "getUnloadedClassRangesAndCHTable",
];

/// What the repeats of a query type are worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Trust {
    All,
    Profile,
    #[strum(to_string = "by name")]
    ClassByName,
    #[strum(to_string = "within")]
    OneCompilation,
    #[strum(to_string = "junk")]
    JunkInAnswers,
    #[strum(to_string = "changing")]
    ChangingState,
    #[strum(to_string = "mirrors")]
    MakesMirrors,
    Writes,
    #[default]
    #[strum(to_string = "unknown")]
    UnknownType,
}

impl Trust {
    pub fn of(name: &str) -> Self {
        let (family, verb) = name.split_once('_').unwrap_or_default();
        match (family, verb) {
            _ if unnamed_id(name).is_some() || name == OVERFLOW_TYPE => Self::UnknownType,
            _ if FACTS_OF_CLASSES.contains(&name) => Self::All,
            _ if READ_CHANGING_STATE.contains(&name) => Self::ChangingState,
            _ if verb.contains("AndMirror") || MAKE_MIRRORS.contains(&name) => Self::MakesMirrors,
            _ if WRITE.contains(&name) || WRITING_VERBS.iter().any(|it| verb.starts_with(it)) => {
                Self::Writes
            }
            ("IProfiler", "profilingSample" | "searchForMethodSample") => Self::Profile,
            ("VM", "getClassFromSignature" | "getSystemClassFromClassName") => Self::ClassByName,
            (_, "fieldAttributes" | "staticAttributes") => Self::JunkInAnswers,
            _ => Self::OneCompilation,
        }
    }

    pub(crate) fn lasts_for_compilation(self) -> bool {
        !matches!(self, Self::ChangingState | Self::MakesMirrors | Self::Writes | Self::UnknownType)
    }

    /// Until a class is unloaded. A null may turn into something else later, unless it ends a list.
    pub(crate) fn lasts_for_client(self, name: &str, is_null: bool) -> bool {
        self == Self::Profile || (self == Self::All && (!is_null || name == "ClassEnv_iTableNext"))
    }

    /// Whether a kept answer will do, though the client would now give other bytes.
    pub(crate) fn tolerates_change(self) -> bool {
        matches!(self, Self::Profile | Self::JunkInAnswers)
    }

    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::All => "an answer holds until a class is unloaded",
            Self::Profile => {
                "a profile keeps growing, and a cache that fetches a whole method's saves first queries too"
            }
            Self::ClassByName => {
                "the server keeps the classes that it has found, and \"no such class\" holds for one compilation only"
            }
            Self::OneCompilation => {
                "an answer is not known to hold for longer than one compilation"
            }
            Self::JunkInAnswers => {
                "an answer holds for one compilation, and its uninitialised bytes make it seem to change"
            }
            Self::ChangingState => {
                "no answer holds: the query reads the heap, or state that changes"
            }
            Self::MakesMirrors => {
                "no answer holds: the client makes a new mirror each time, though the facts need not change"
            }
            Self::Writes => "no answer holds: the query changes something in the client",
            Self::UnknownType => "the type has no name, so what its repeats mean is unknown",
        }
    }
}
