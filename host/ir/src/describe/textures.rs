//! Textures and surfaces.

use super::modifiers::{Modifiers, Read};
use crate::{
    Boundary, Channel, Geometry, LevelOfDetail, Property, SurfaceAccess, SurfaceAction, Texture,
    Unknown,
};

const NO_GEOMETRY: &str = "lacks a geometry";

pub(super) fn texture(name: &str, modifiers: &mut Modifiers<'_>) -> Read<Texture> {
    let action = match name {
        "tex" => {
            let level = modifiers.take_with(LevelOfDetail::from_name);
            let geometry = modifiers.require(Geometry::from_name, NO_GEOMETRY)?;
            return Ok(Texture::Sample(
                geometry,
                level.unwrap_or(LevelOfDetail::Base),
            ));
        }
        "tld4" => {
            let channel = modifiers.require(Channel::from_name, "needs one of .r, .g, .b, .a")?;
            let geometry = modifiers.require(Geometry::from_name, NO_GEOMETRY)?;
            return Ok(Texture::Gather(geometry, channel));
        }
        "txq" | "suq" => {
            return Ok(Texture::Query {
                has_level: modifiers.take("level"),
                property: (modifiers.take_with(Property::from_name)).ok_or(Unknown::FORM)?,
                of_surface: name == "suq",
            });
        }
        "istypep" => return Ok(Texture::TestType),
        "suld" => SurfaceAction::Load,
        "sust" => SurfaceAction::Store,
        "sured" => SurfaceAction::Reduce(modifiers.update()?),
        _ => return Err(Unknown::NAME),
    };
    Ok(Texture::Surface(SurfaceAccess {
        action,
        is_formatted: modifiers.one_of(&[("b", false), ("p", true)], "needs .b or .p")?,
        geometry: modifiers.require(Geometry::from_name, NO_GEOMETRY)?,
        boundary: (modifiers.take_with(Boundary::from_name)).unwrap_or(Boundary::Trap),
    }))
}
