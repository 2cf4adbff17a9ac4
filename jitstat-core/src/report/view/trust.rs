//! What the repeats of each of OpenJ9's query types are worth, going by its client's source.

use crate::catalog::unnamed_id;
use crate::snapshot::OVERFLOW_TYPE;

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
const FAMILIES_OF_ONE_COMPILATION: [&str; 3] =
    ["ResolvedMethod", "ResolvedRelocatableMethod", "KnownObjectTable"];
/// In the names of other types that take a mirror, or take or give the index of a known object.
const WORDS_OF_ONE_COMPILATION: [&str; 14] = [
    "VM_getFields",
    "AreSame",
    "Knot",
    "KnownObject",
    "MemberName",
    "MethodHandle",
    "VarHandle",
    "VM_getLayout",
    "VM_getMethodAccessorIndex",
    "VM_getObjectClassInfo",
    "VM_methodOfDirectOrVirtualHandle",
    "VM_mutableCallSiteEpoch",
    "VM_transformJlrMethodInvoke",
    "runFEMacro_",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    All,
    Profile,
    ClassByName,
    OneCompilation,
    JunkInAnswers,
    MakesMirrors,
    Writes,
    UnknownType,
}

impl Trust {
    pub fn of(name: &str) -> Self {
        let (family, verb) = name.split_once('_').unwrap_or_default();
        match (family, verb) {
            _ if unnamed_id(name).is_some() || name == OVERFLOW_TYPE => Self::UnknownType,
            _ if verb.contains("AndMirror") || MAKE_MIRRORS.contains(&name) => Self::MakesMirrors,
            _ if WRITING_VERBS.iter().any(|writes| verb.starts_with(writes)) => Self::Writes,
            ("IProfiler", _) => Self::Profile,
            ("VM", "getClassFromSignature" | "getSystemClassFromClassName") => Self::ClassByName,
            (_, "fieldAttributes" | "staticAttributes") => Self::JunkInAnswers,
            // These two take a class or a method, and no mirror.
            ("ResolvedMethod", "getRemoteROMClassAndMethods" | "isSameMethod") => Self::All,
            _ if FAMILIES_OF_ONE_COMPILATION.contains(&family) => Self::OneCompilation,
            _ if WORDS_OF_ONE_COMPILATION.iter().any(|word| name.contains(word)) => {
                Self::OneCompilation
            }
            _ => Self::All,
        }
    }

    /// Whether a repeat is the same question again: within a client, and within a compilation.
    pub fn scopes(self) -> [bool; 2] {
        match self {
            Self::All | Self::Profile | Self::ClassByName => [true, true],
            Self::OneCompilation | Self::JunkInAnswers => [false, true],
            Self::MakesMirrors | Self::Writes | Self::UnknownType => [false, false],
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Profile => "profile",
            Self::ClassByName => "by name",
            Self::OneCompilation => "within",
            Self::JunkInAnswers => "junk",
            Self::MakesMirrors => "mirrors",
            Self::Writes => "writes",
            Self::UnknownType => "unknown",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::All => "equal values ask the same question, until a class is unloaded",
            Self::Profile => {
                "a profile keeps growing, and a cache that fetches a whole method's saves first queries too"
            }
            Self::ClassByName => {
                "the repeats that were answered \"no such class\" must stay, as the class may load later"
            }
            Self::OneCompilation => {
                "trust only the repeats within a compilation, since its mirrors and known objects last no longer"
            }
            Self::JunkInAnswers => {
                "trust only the repeats within a compilation, and not the changes, since answers hold uninitialised bytes"
            }
            Self::MakesMirrors => {
                "trust nothing: the client makes a new mirror each time, so the answer changes though the facts need not"
            }
            Self::Writes => "trust nothing: the query changes something in the client",
            Self::UnknownType => "the type has no name, so what its repeats mean is unknown",
        }
    }
}
