//! Byte strings on disk, found by a hash of everything that went into them.
//!
//! - An entry is one file: a checksum of key and contents, then the contents. One that fails the
//!   check is a miss, and the next `put` replaces it. So writes need no `fsync`.
//! - Files appear by rename and are read whole, so processes need no locks, on NFS either.
//! - Entries hold code that will run, so only those that no other user could have written count.
//! - Keys spread over shards, each with its share of the size limit. A `put` evicts the least
//!   recently used entries of its own shard, and so never has to list the whole cache.

use std::env;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use kernroof_host::Draft;
use kernroof_host::private::{self, user};
use sha2::{Digest, Sha256};

const SHARDS: u8 = 64;
const SHARD_BYTES: u64 = 8 << 20;
/// Small entries count as this large, which bounds the number of files as well.
const SMALLEST_CHARGE: u64 = 32 << 10;
/// A hit renews an entry's time only this often, so that most hits write nothing.
const RENEW_AFTER: Duration = Duration::from_secs(3600);
const HASH_BYTES: usize = 32;

/// Where the cache lives: `KERNROOF_CACHE_DIR`, else `kernroof` in `XDG_CACHE_HOME` or `~/.cache`,
/// else in the temporary folder. It need not exist yet.
pub fn cache_directory() -> PathBuf {
    directory_from(|name| env::var_os(name))
}

fn directory_from(variable: impl Fn(&str) -> Option<OsString>) -> PathBuf {
    let path = |name| variable(name).map(PathBuf::from);
    let absolute = |name| path(name).filter(|path| path.is_absolute());
    path("KERNROOF_CACHE_DIR")
        .and_then(|path| std::path::absolute(path).ok())
        .or_else(|| Some(absolute("XDG_CACHE_HOME")?.join("kernroof")))
        .or_else(|| Some(absolute("HOME")?.join(".cache/kernroof")))
        .unwrap_or_else(|| env::temp_dir().join(format!("kernroof-{}", user())))
}

/// The name of a cache entry: a hash of all that its contents depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key([u8; HASH_BYTES]);

impl Key {
    /// Starts a key for one kind of entry. Change `kind` when the entry's format changes.
    pub fn new(kind: &str) -> Self {
        Self([0; HASH_BYTES]).with(kind)
    }

    /// Adds something that the entry depends on. Where one part ends is part of the key.
    #[must_use]
    pub fn with(self, part: impl AsRef<[u8]>) -> Self {
        let hash = Sha256::new().chain_update(self.0).chain_update(part);
        Self(hash.finalize().into())
    }
}

/// This user's entries in a cache folder.
#[derive(Clone, Debug)]
pub struct Cache {
    entries: PathBuf,
    shard_bytes: u64,
}

impl Cache {
    /// The cache in [`cache_directory`]. Touches no file.
    pub fn open() -> Self {
        Self::at(cache_directory())
    }

    /// The cache in `directory`, which several users may share. Touches no file.
    pub fn at(directory: impl AsRef<Path>) -> Self {
        Self {
            entries: directory.as_ref().join(format!("entries-{}", user())),
            shard_bytes: SHARD_BYTES,
        }
    }

    /// What was put under `key`, unless it has been evicted or damaged.
    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let mut file = private::open(&self.path_of(key))?;
        let (mut checksum, mut contents) = ([0; HASH_BYTES], Vec::new());
        file.read_exact(&mut checksum).ok()?;
        file.read_to_end(&mut contents).ok()?;
        if key.with(&contents).0 != checksum {
            return None;
        }
        if age(&file.metadata().ok()?) > RENEW_AFTER {
            let _ = file.set_modified(SystemTime::now());
        }
        Some(contents)
    }

    /// Stores `contents` under `key`. A failure costs only time later, so callers may ignore it.
    pub fn put(&self, key: &Key, contents: &[u8]) -> io::Result<()> {
        let (shard, path) = (self.shard_of(key), self.path_of(key));
        private::create_folder(&shard)?;
        let entry = [&key.with(contents).0, contents].concat();
        let draft = Draft::new(&path, 0o600)?;
        draft.file().write_all(&entry)?;
        draft.put_in_place()?;
        self.evict(&shard, &path)
    }

    /// What `read` makes of the entry. If there is none, or `read` refuses it, `make` makes it anew.
    /// Without a key nothing is kept.
    pub(crate) fn get_or_make<T, E>(
        &self,
        key: Option<Key>,
        make: impl FnOnce() -> Result<Vec<u8>, E>,
        read: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<T, E> {
        if let Some(Ok(product)) = key.and_then(|key| self.get(&key)).map(|entry| read(&entry)) {
            return Ok(product);
        }
        let entry = make()?;
        let product = read(&entry)?;
        let _ = key.map(|key| self.put(&key, &entry));
        Ok(product)
    }

    /// Finds out whether entries can be stored, by creating a file.
    pub fn check_writable(&self) -> io::Result<()> {
        tempfile::tempfile_in(self.scratch_folder()?).map(drop)
    }

    /// A private folder, for when the system's temporary folder cannot be written.
    pub(crate) fn scratch_folder(&self) -> io::Result<&Path> {
        private::create_folder(&self.entries)?;
        private::check_folder(&self.entries)?;
        Ok(&self.entries)
    }

    fn shard_of(&self, key: &Key) -> PathBuf {
        self.entries.join(format!("{:02x}", key.0[0] % SHARDS))
    }

    fn path_of(&self, key: &Key) -> PathBuf {
        let name: String = key.0.iter().map(|byte| format!("{byte:02x}")).collect();
        self.shard_of(key).join(name)
    }

    /// Brings `shard` within its limit. Only files with this cache's own names are ever removed.
    fn evict(&self, shard: &Path, newest: &Path) -> io::Result<()> {
        let mut entries = Vec::new();
        for file in fs::read_dir(shard)?.flatten() {
            let Ok(metadata) = file.metadata() else {
                continue;
            };
            let (path, name) = (file.path(), file.file_name());
            let name = name.as_encoded_bytes();
            if name.len() == 2 * HASH_BYTES && name.iter().all(u8::is_ascii_hexdigit) {
                let charge = metadata.len().max(SMALLEST_CHARGE);
                entries.push((path != newest, age(&metadata), charge, path));
            }
        }
        entries.sort();
        let mut total = 0;
        for (evictable, _, charge, path) in entries {
            total += charge;
            if evictable && total > self.shard_bytes {
                // Another process may have removed it already.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn age(metadata: &Metadata) -> Duration {
    let modified = metadata.modified().ok();
    modified
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    use super::*;

    fn cache() -> (tempfile::TempDir, Cache) {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path());
        (folder, cache)
    }

    fn backdate(path: &Path, hours: u64) {
        let time = SystemTime::now() - Duration::from_secs(3600 * hours);
        File::open(path).unwrap().set_modified(time).unwrap();
    }

    #[test]
    fn the_boundaries_between_parts_are_in_the_key() {
        let key = Key::new("test");
        assert_ne!(key.with("ab").with("c"), key.with("a").with("bc"));
        assert_ne!(key.with(""), key);
    }

    #[test]
    fn any_truncation_or_flipped_byte_is_a_miss_until_the_next_put() {
        let ((_folder, cache), key) = (cache(), Key::new("test"));
        cache.put(&key, b"contents").unwrap();
        let path = cache.path_of(&key);
        let whole = fs::read(&path).unwrap();
        for position in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[position] ^= 1;
            for damaged in [&whole[..position], &flipped] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(cache.get(&key), None);
            }
        }
        cache.put(&key, b"contents").unwrap();
        assert_eq!(cache.get(&key).unwrap(), b"contents");
    }

    #[test]
    fn an_entry_under_another_name_is_a_miss() {
        let (_folder, cache) = cache();
        let [first, second] = ["first", "second"].map(Key::new);
        cache.put(&first, b"1").unwrap();
        cache.put(&second, b"2").unwrap();
        fs::copy(cache.path_of(&first), cache.path_of(&second)).unwrap();
        assert_eq!(cache.get(&second), None);
    }

    #[test]
    fn an_entry_that_others_can_write_is_not_trusted() {
        let ((_folder, cache), key) = (cache(), Key::new("test"));
        cache.put(&key, b"code").unwrap();
        assert_eq!(fs::metadata(&cache.entries).unwrap().mode() & 0o077, 0);
        fs::set_permissions(cache.path_of(&key), fs::Permissions::from_mode(0o666)).unwrap();
        assert_eq!(cache.get(&key), None);
    }

    #[test]
    fn the_least_recently_used_entry_goes_first_and_foreign_files_stay() {
        let (_folder, mut cache) = cache();
        cache.shard_bytes = 2 * SMALLEST_CHARGE;
        let [used, unused, new] = [0, 1, 2].map(|index| Key([index * SHARDS; HASH_BYTES]));
        for (key, hours) in [(used, 9), (unused, 5)] {
            cache.put(&key, b"").unwrap();
            backdate(&cache.path_of(&key), hours);
        }
        let foreign = cache.shard_of(&new).join("notes");
        fs::write(&foreign, "").unwrap();
        backdate(&foreign, 99);

        cache.get(&used).unwrap();
        cache.put(&new, b"").unwrap();

        let kept = [used, unused, new].map(|key| cache.get(&key).is_some());
        assert_eq!(kept, [true, false, true]);
        assert!(foreign.exists());
    }

    #[test]
    fn a_reader_among_writers_always_sees_a_whole_entry() {
        let ((_folder, cache), key) = (cache(), Key::new("test"));
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let cache = &cache;
                scope.spawn(move || {
                    for _ in 0..20 {
                        cache.put(&key, &[writer; 5000]).unwrap();
                        let seen = cache.get(&key).unwrap();
                        assert_eq!(seen, [seen[0]; 5000]);
                    }
                });
            }
        });
    }

    #[test]
    fn the_folder_follows_the_environment_and_ignores_empty_variables() {
        let with = |own: &'static str, xdg: &'static str| {
            directory_from(|name| match name {
                "KERNROOF_CACHE_DIR" => Some(own.into()),
                "XDG_CACHE_HOME" => Some(xdg.into()),
                _ => Some("/home/me".into()),
            })
        };
        assert_eq!(with("/own", "/xdg"), Path::new("/own"));
        assert_eq!(with("", "/xdg"), Path::new("/xdg/kernroof"));
        assert_eq!(with("", ""), Path::new("/home/me/.cache/kernroof"));
    }
}
