//! Finding the fields of `MPIR_Comm`, in communicators whose members are known.

use whyhang_model::{Communicator, Rank};

use super::objects::{self, COMMUNICATOR};
use super::search::{Object, Result, Subject, int_field};
use crate::calibration::{Comm, not_found};
use crate::ch4::communicators::{CommunicatorLayout, SELF_CONTEXT, SELF_HANDLE, WORLD_HANDLE};
use crate::ch4::rank_map::{MapLayout, RankMap};

/// One rank's copy of a communicator, with the world ranks of its members.
struct Sample<'a> {
    subject: &'a Subject,
    object: Object,
    rank: i32,
    local: &'a [u32],
    remote: Option<&'a [u32]>,
}

/// `made` has each rank's handles of its own side, and of the intercommunicator between `sides`.
pub fn learn(
    subjects: &[Subject],
    variables: &Object,
    sides: [&[u32]; 2],
    made: &[Vec<Comm>; 2],
) -> Result<CommunicatorLayout> {
    let pool = objects::pool(&subjects[0], variables, COMMUNICATOR, "MPIR_Comm_mem")?;
    let size = u64::from(pool.object_size);
    let copy = |address| subjects[0].copy(subjects[0].target().variable(address), size);
    let arrays = variables.find(&WORLD_HANDLE.to_le_bytes(), 8).into_iter();
    let arrays = arrays.filter(|at| variables.int(at + size) == Some(SELF_HANDLE.cast_signed()));
    let named = arrays.map(|at| variables.address + at).find_map(|address| {
        let name = *copy(address)
            .find(Communicator::WORLD.as_bytes(), 1)
            .first()?;
        Some((address, name))
    });
    let (built_in, name) = named.ok_or_else(|| not_found("MPIR_Comm_builtin"))?;

    let mut samples = Vec::new();
    for (local, other) in [(sides[0], sides[1]), (sides[1], sides[0])] {
        for (rank, &member) in (0..).zip(local) {
            let subject = &subjects[member as usize];
            for (handles, remote) in made.iter().zip([None, Some(other)]) {
                if let Some(&Comm::Handle(handle)) = handles.get(member as usize) {
                    samples.push(Sample {
                        subject,
                        object: subject.object(&pool, handle)?,
                        rank,
                        local,
                        remote,
                    });
                }
            }
        }
    }
    let field = |part, value: fn(&Sample) -> i32| {
        let values = samples.iter().map(|it| (&it.object, value(it)));
        int_field(part, &Vec::from_iter(values))
    };
    let (context_id, has_wide_context) =
        context_id([&copy(built_in), &copy(built_in + size)], &samples)?;
    Ok(CommunicatorLayout {
        pool,
        built_in,
        context_id,
        has_wide_context,
        rank: field("MPIR_Comm.rank", |it| it.rank)?,
        local_size: field("MPIR_Comm.local_size", |it| it.local.len() as i32)?,
        name,
        map: map(&samples, subjects.len() as u32)?,
    })
}

/// Two adjacent ids, which are fixed in the built-in communicators and differ only between sides.
fn context_id([world, own]: [&Object; 2], samples: &[Sample]) -> Result<(u64, bool)> {
    let places = (world.offsets(2).map(|offset| (offset, false)))
        .chain(world.offsets(4).map(|offset| (offset, true)));
    let fits = |&(offset, is_wide): &(u64, bool)| {
        let offsets = [offset, offset + if is_wide { 4 } else { 2 }];
        let ids = |object: &Object| offsets.map(|at| object.context_id(at, is_wide));
        let is_plausible = |sample: &Sample| {
            let [sends, receives] = ids(&sample.object);
            let is_id = |id: u32| id > SELF_CONTEXT && id.is_multiple_of(SELF_CONTEXT);
            (sample.remote.is_some() || sends == receives) && receives.is_some_and(is_id)
        };
        ids(world) == [Some(0); 2]
            && ids(own) == [Some(SELF_CONTEXT); 2]
            && samples.iter().all(is_plausible)
    };
    (places.into_iter().find(fits)).ok_or_else(|| not_found("MPIR_Comm.context_id"))
}

fn map(samples: &[Sample], world_size: u32) -> Result<MapLayout> {
    let has = |sample: &Sample, map: Option<RankMap>, members: Option<&[u32]>| {
        let target = sample.subject.target();
        let is_at = |map: RankMap, (index, &rank)| {
            map.member(&target, index, world_size) == Ok(Some(Rank(rank)))
        };
        map.map(|it| it.size as usize) == members.map(<[_]>::len)
            && (map.zip(members)).is_none_or(|(map, all)| (0..).zip(all).all(|it| is_at(map, it)))
    };
    let offsets = |alignment| {
        samples
            .iter()
            .take(1)
            .flat_map(move |it| it.object.offsets(alignment))
    };
    let group = |members: for<'a> fn(&Sample<'a>) -> Option<&'a [u32]>| {
        offsets(8).find(|&offset| {
            samples.iter().all(|sample| {
                let pointer = sample.object.word(offset).unwrap_or(u64::MAX);
                let map = RankMap::of_group(&sample.subject.target(), pointer);
                map.is_ok_and(|map| has(sample, map, members(sample)))
            })
        })
    };
    if let Some((local, remote)) = group(|it| Some(it.local)).zip(group(|it| it.remote)) {
        return Ok(MapLayout::Groups { local, remote });
    }
    let fits = |layout: &MapLayout| {
        samples.iter().all(|sample| {
            let maps = layout.read(&sample.subject.target(), sample.object.address);
            maps.ok().flatten().is_some_and(|(local, remote)| {
                has(sample, Some(local), Some(sample.local)) && has(sample, remote, sample.remote)
            })
        })
    };
    (offsets(8).map(MapLayout::Device).find(fits)).ok_or_else(|| not_found("MPIDI_rank_map_t"))
}
