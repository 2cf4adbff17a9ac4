//! Reads the names of message types from a JDK's JIT library, which is never loaded.
//!
//! The library has an array of pointers to the names, in the order of their ids. No symbol leads to
//! it, but each pointer has a relocation, and the first points at `compilationCode`.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use foldhash::HashSet;
use object::read::elf::{ElfFile64, ElfSection64, SectionHeader};
use object::{Endian, Endianness, Object, ObjectSection, ReadCache, ReadRef, RelocationTarget};

use crate::catalog::{MAX_NAME_BYTES, MAX_TYPE_ID, Role, SWAPPED_NAMES, TypeList};

pub const FILE_NAME: &str = "libj9jit29.so";
pub const MAGIC: [u8; 4] = object::elf::ELFMAG;

const FIRST_NAME: &str = "compilationCode";
const POINTER_BYTES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum LibraryError {
    #[error(
        "it is damaged, or no 64-bit ELF library ({0}); give an intact {FILE_NAME}, or the build's MessageTypes.hpp"
    )]
    Damaged(#[from] object::Error),
    #[error(
        "it holds no array of message names; give the {FILE_NAME} of a JDK that has JITServer, or the build's MessageTypes.hpp"
    )]
    NoNames,
}

/// Reads only the few sections that it needs.
pub fn parse(library: impl Read + Seek) -> Result<TypeList, LibraryError> {
    let cache = ReadCache::new(library);
    let file = ElfFile64::<Endianness, _>::parse(&cache)?;
    let constants = file.section_by_name(".rodata").ok_or(LibraryError::NoNames)?;
    let (start, texts) = (constants.address(), constants.data()?);
    let name_at = |address: u64| identifier(texts.get(address.checked_sub(start)? as usize..)?);
    let pointers = pointers(&file)?.into_iter();
    let names: BTreeMap<u64, &str> =
        pointers.filter_map(|(place, target)| Some((place, name_at(target)?))).collect();

    let starts = names.iter().filter(|(_, name)| **name == FIRST_NAME);
    let mut arrays = starts.map(|(&start, _)| array_at(start, &names));
    let mut array =
        arrays.find(|array| array.contains(&Role::REQUEST_NAME)).ok_or(LibraryError::NoNames)?;
    // The enum has always had these two in this order, even while the array had not.
    if let [Some(first), Some(second)] =
        SWAPPED_NAMES.map(|name| array.iter().position(|&other| other == name))
        && first > second
    {
        array.swap(first, second);
    }
    Ok(TypeList::of(array))
}

/// The place and the target of each pointer that the loader would set to the library's own data.
fn pointers<'a, R: ReadRef<'a>>(
    file: &ElfFile64<'a, Endianness, R>,
) -> object::Result<Vec<(u64, u64)>> {
    let relocations = file.dynamic_relocations().into_iter().flatten();
    let relative = relocations.filter(|(_, it)| it.target() == RelocationTarget::Absolute);
    let mut pointers = Vec::from_iter(relative.map(|(at, it)| (at, it.addend().cast_unsigned())));

    // A packed relocation leaves its target in the pointer itself.
    let stored_at = |place: u64| {
        let holds = |it: &ElfSection64<'a, '_, Endianness, R>| {
            it.address() > 0 && place.checked_sub(it.address()).is_some_and(|at| at < it.size())
        };
        let pointer =
            file.sections().find(holds)?.data_range(place, POINTER_BYTES as u64).ok()??;
        Some((place, file.endian().read_u64(pointer.try_into().ok()?)))
    };
    for section in file.elf_section_table().iter() {
        let packed = section.relr(file.endian(), file.data())?;
        pointers.extend(packed.into_iter().flatten().filter_map(stored_at));
    }
    Ok(pointers)
}

/// Nothing marks the array's end, so it may run on into the next one. No message has those ids.
fn array_at<'a>(start: u64, names: &BTreeMap<u64, &'a str>) -> Vec<&'a str> {
    let places = (start..=u64::MAX).step_by(POINTER_BYTES).take(MAX_TYPE_ID as usize + 1);
    let mut seen = HashSet::default();
    let run = places.map_while(|place| names.get(&place).copied());
    run.take_while(|&name| seen.insert(name)).collect()
}

/// The C string that `bytes` start with, if it could name a member of an enum.
fn identifier(bytes: &[u8]) -> Option<&str> {
    let is_end = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b'_';
    let length = bytes.iter().take(MAX_NAME_BYTES + 1).position(is_end)?;
    str::from_utf8(&bytes[..length]).ok().filter(|_| length > 0 && bytes[length] == 0)
}
