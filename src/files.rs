//! Finding, reading and replacing files.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::limits;

const IMAGE_EXTENSIONS: [&str; 7] = ["png", "jpg", "jpeg", "bmp", "tif", "tiff", "webp"];

/// What file managers, archivers and NAS boxes leave behind, some of it named like an image.
pub fn is_stray(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX" || name == "@eaDir"
}

pub fn is_image(path: &Path) -> bool {
    path.extension().is_some_and(|found| IMAGE_EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// Every image in and below `folder`, in name order. A dangling link is listed, so that it is reported when read.
pub fn images_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut images = Vec::new();
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_stray(entry.file_name())) {
        match entry {
            Ok(entry) if !entry.file_type().is_dir() && is_image(entry.path()) => images.push(entry.into_path()),
            Ok(_) => {}
            Err(error) => match error.path() {
                Some(path) if error.depth() > 0 && is_image(path) => images.push(path.to_owned()),
                path => {
                    let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                    return Err(anyhow!("cannot read {}: {cause}", path.unwrap_or(folder).display()));
                }
            },
        }
    }
    Ok(images)
}

/// Like [`images_in`], where finding none is a mistake.
pub fn some_images_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let images = images_in(folder)?;
    ensure!(!images.is_empty(), "{} holds no images (PNG, JPEG, BMP, TIFF or WebP)", folder.display());
    Ok(images)
}

/// The folders directly in `folder`, in name order.
pub fn folders_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut folders: Vec<_> =
        entries.flatten().filter(|e| !is_stray(&e.file_name())).map(|e| e.path()).filter(|p| p.is_dir()).collect();
    folders.sort();
    Ok(folders)
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// The whole of a regular file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= limit, "its {} MiB are past the limit of {} MiB", metadata.len() >> 20, limit >> 20);
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        File::open(path)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(read(path, limits::TEXT_BYTES)?)
        .map_err(|_| anyhow!("{} is not UTF-8 text: save it as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Parses TOML. An error names the line but does not quote it, since it may hold a secret.
pub fn parse_toml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|mut error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
        error.set_input(None);
        let cause = without_secrets(&error.to_string().trim().replace('\n', " "));
        anyhow!("{}, line {}: {cause}", path.display(), before.matches('\n').count() + 1)
    })
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {}", folder.display()))
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

/// What an unprivileged user may still write on the disk that holds `folder`, or no limit if it does not say.
pub fn free_bytes(folder: &Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Replaces a file whole or not at all, even across a power cut.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let replace = || {
        let mut file = tempfile::NamedTempFile::new_in(parent_of(path))?;
        write_durably(file.as_file_mut(), bytes)?;
        file.persist(path)?;
        File::open(parent_of(path))?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Adds a file to `folder` under the first free number after `number`, and leaves that number there.
pub fn add_numbered(folder: &Path, number: &mut u32, extension: &str, bytes: &[u8]) -> Result<PathBuf> {
    loop {
        *number += 1;
        let named = |extension: &str| folder.join(format!("{number:06}.{extension}"));
        if IMAGE_EXTENSIONS.iter().all(|other| named(other).symlink_metadata().is_err()) {
            return replace(&named(extension), bytes).map(|()| named(extension));
        }
    }
}

/// Sets the named files of `folder`, removing those given as `None`, all or none of them even across a power cut.
/// Whatever else is in the folder stays.
pub fn replace_in_folder(folder: &Path, files: &[(&str, Option<&[u8]>)]) -> Result<()> {
    let replace = || {
        // Through a link, replace what it points at.
        let folder = fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned());
        let parent = parent_of(&folder);
        fs::create_dir_all(parent)?;
        let staging = tempfile::Builder::new().prefix(".gonogo-").tempdir_in(parent)?;
        fs::set_permissions(staging.path(), fs::Permissions::from_mode(0o755))?;
        // What root makes in the service's folder must be the service's to replace. Others may not give files away.
        let owner = fs::metadata(parent)?;
        let _ = std::os::unix::fs::chown(staging.path(), Some(owner.uid()), Some(owner.gid()));
        for (name, bytes) in files.iter().filter_map(|(name, bytes)| Some((name, (*bytes)?))) {
            write_durably(&mut File::create_new(staging.path().join(name))?, bytes)?;
        }
        File::open(staging.path())?.sync_all()?;
        if !folder.exists() {
            fs::rename(staging.path(), &folder)?;
            return File::open(parent)?.sync_all();
        }
        renameat_with(CWD, staging.path(), CWD, &folder, RenameFlags::EXCHANGE)?;
        // Kept until the user's own files are out of it.
        let old = staging.keep();
        for entry in fs::read_dir(&old)? {
            let name = entry?.file_name();
            if files.iter().all(|(ours, _)| name != *ours) {
                fs::rename(old.join(&name), folder.join(&name))?;
            }
        }
        fs::remove_dir_all(old)?;
        File::open(parent)?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", folder.display()))
}

/// Readable by all whatever the umask, so that the service can use what an administrator wrote.
fn write_durably(file: &mut File, bytes: &[u8]) -> std::io::Result<()> {
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// `text` with its URLs cut short. Parsers, and programs such as ffmpeg, repeat an address password and all.
pub fn without_secrets(text: &str) -> String {
    let hide = |word: &str| word.find("://").map_or(word.to_owned(), |at| format!("{}://...", &word[..at]));
    text.split(' ').map(hide).collect::<Vec<_>>().join(" ")
}
