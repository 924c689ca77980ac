//! The two copies of an object: in its namespace, and in the archive.

use crate::{Object, Part, Place, Store, StoreError, Stored};

pub(super) enum Copy {
    Missing,
    /// It is left alone.
    Unreadable,
    Readable(Stored),
}

/// What one update has done, and what went wrong.
#[derive(Default)]
pub(super) struct Log {
    pub writes: u32,
    pub problems: Vec<String>,
    pub is_namespace_gone: bool,
}

pub(super) struct Copies {
    part: Part,
    pub home: Copy,
    pub archive: Copy,
}

impl Copy {
    pub fn object(&self) -> Option<&Object> {
        if let Self::Readable(stored) = self { Some(&stored.object) } else { None }
    }
}

impl Log {
    /// `None` if it failed. A namespace that is gone is no problem: that is what the archive is for.
    pub fn note<T>(&mut self, result: Result<T, StoreError>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(StoreError::NoNamespace) => self.is_namespace_gone = true,
            Err(error) => self.problems.push(error.to_string()),
        }
        None
    }
}

impl Copies {
    /// Returns the content of the newest readable copy too, if there is any copy.
    pub async fn read<T>(
        store: &impl Store,
        part: Part,
        decode: impl Fn(&Object) -> Result<T, String>,
        log: &mut Log,
    ) -> Result<(Self, Option<T>), StoreError> {
        let mut copies = Self { part, home: Copy::Missing, archive: Copy::Missing };
        let mut newest: Option<(Object, T)> = None;
        let mut unreadable = Vec::new();
        for place in [Place::Namespace, Place::Archive] {
            let stored = match store.read(place, part).await {
                Ok(Some(stored)) => stored,
                Ok(None) => continue,
                Err(StoreError::Unreadable(problem)) => {
                    *copies.at(place) = Copy::Unreadable;
                    unreadable.push(problem);
                    continue;
                }
                Err(error) => return Err(error),
            };
            if newest.as_ref().is_none_or(|(object, _)| *object != stored.object) {
                match decode(&stored.object) {
                    Ok(_) if newest.as_ref().is_some_and(|(object, _)| object.as_of >= stored.object.as_of) => {}
                    Ok(content) => newest = Some((stored.object.clone(), content)),
                    Err(problem) => {
                        *copies.at(place) = Copy::Unreadable;
                        unreadable.push(format!("{}: {problem}", store.name(place, part)));
                        continue;
                    }
                }
            }
            *copies.at(place) = Copy::Readable(stored);
        }
        let is_writable = |copy: &Copy| !matches!(copy, Copy::Unreadable);
        if !is_writable(&copies.home) && !is_writable(&copies.archive) {
            return Err(StoreError::Unreadable(unreadable.join("; ")));
        }
        log.problems.append(&mut unreadable);
        Ok((copies, newest.map(|(_, content)| content)))
    }

    fn at(&mut self, place: Place) -> &mut Copy {
        match place {
            Place::Namespace => &mut self.home,
            Place::Archive => &mut self.archive,
        }
    }

    pub fn newest(&self) -> Option<&Object> {
        // Of two that are as new, this is the last.
        [self.archive.object(), self.home.object()].into_iter().flatten().max_by_key(|object| object.as_of)
    }

    /// Writes one copy, unless it is as it should be. Returns whether it is now.
    pub async fn put(
        &mut self,
        store: &impl Store,
        place: Place,
        object: &Object,
        log: &mut Log,
    ) -> Result<bool, StoreError> {
        let part = self.part;
        let version = match &*self.at(place) {
            Copy::Unreadable => return Ok(false),
            Copy::Readable(stored) if stored.object == *object => return Ok(true),
            Copy::Readable(stored) => Some(stored.version.as_str()),
            Copy::Missing if place == Place::Namespace && log.is_namespace_gone => return Ok(false),
            Copy::Missing => None,
        };
        log.writes += 1;
        match store.write(place, part, object, version).await {
            Err(StoreError::Conflict) => Err(StoreError::Conflict),
            result => Ok(log.note(result).is_some()),
        }
    }

    pub async fn delete(&self, store: &impl Store, log: &mut Log) {
        for (place, copy) in [(Place::Namespace, &self.home), (Place::Archive, &self.archive)] {
            if copy.object().is_some() {
                log.writes += 1;
                let deleted = store.delete(place, self.part).await;
                log.note(deleted);
            }
        }
    }
}
