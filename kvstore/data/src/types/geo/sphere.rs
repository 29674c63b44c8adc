//! Places on the Earth, as scores: 26 bits of longitude and 26 of latitude, interleaved.
//!
//! The constants, and the order in which each sum is rounded, are those that Redis's replies show.

use alloc::vec::Vec;
use core::ops::Range;
use libm::{asin, atan2, cos, sin, sqrt};

pub const LATITUDE_MAX: f64 = 85.05112878;
const LONGITUDE_MAX: f64 = 180.0;
const BITS: u32 = 26;
const EARTH_RADIUS_METRES: f64 = 6372797.560856;
const HALF_EQUATOR_METRES: f64 = 20037726.37;
const RADIANS_PER_DEGREE: f64 = core::f64::consts::PI / 180.0;

#[derive(Clone, Copy, Default)]
pub struct Place {
    pub longitude: f64,
    pub latitude: f64,
}

/// A square of the grid that has `2^bits` on a side.
#[derive(Clone, Copy)]
struct Cell {
    column: u64,
    row: u64,
    bits: u32,
}

impl Cell {
    fn of(place: Place, bits: u32, latitude_max: f64) -> Self {
        let index = |degrees: f64, max: f64| ((degrees + max) / (2.0 * max) * (1u64 << bits) as f64) as u64;
        Self { column: index(place.longitude, LONGITUDE_MAX), row: index(place.latitude, latitude_max), bits }
    }

    fn number(self) -> u64 {
        (0..32).map(|bit| (self.row >> bit & 1) << (2 * bit) | (self.column >> bit & 1) << (2 * bit + 1)).sum()
    }

    /// The grid wraps around.
    fn beside(self, east: i64, north: i64) -> Self {
        let step =
            |index: u64, by| if by == 0 { index } else { index.wrapping_add_signed(by) & ((1 << self.bits) - 1) };
        Self { column: step(self.column, east), row: step(self.row, north), bits: self.bits }
    }

    fn edges(self, index: u64, max: f64) -> Range<f64> {
        let edge = |index: u64| -max + index as f64 / (1u64 << self.bits) as f64 * (2.0 * max);
        edge(index)..edge(index + 1)
    }

    fn longitudes(self) -> Range<f64> {
        self.edges(self.column, LONGITUDE_MAX)
    }

    fn latitudes(self) -> Range<f64> {
        self.edges(self.row, LATITUDE_MAX)
    }
}

impl Place {
    pub fn is_valid(self) -> bool {
        self.longitude.abs() <= LONGITUDE_MAX && self.latitude.abs() <= LATITUDE_MAX
    }

    pub fn score(self) -> f64 {
        Cell::of(self, BITS, LATITUDE_MAX).number() as f64
    }

    pub fn from_score(score: f64) -> Self {
        let number = if score < 0.0 { score as i64 as u64 } else { score as u64 };
        let gather = |first: u32| (0..32).map(|bit| (number >> (2 * bit + first) & 1) << bit).sum();
        let cell = Cell { column: gather(1), row: gather(0), bits: BITS };
        let middle = |edges: Range<f64>, max: f64| ((edges.start + edges.end) / 2.0).clamp(-max, max);
        Self { longitude: middle(cell.longitudes(), LONGITUDE_MAX), latitude: middle(cell.latitudes(), LATITUDE_MAX) }
    }

    /// The standard geohash, whose grid reaches the poles.
    pub fn geohash(self) -> [u8; 11] {
        let number = Cell::of(self, BITS, 90.0).number();
        let digit = |index: usize| if index == 10 { 0 } else { number >> (47 - 5 * index) & 31 };
        core::array::from_fn(|index| b"0123456789bcdefghjkmnpqrstuvwxyz"[digit(index) as usize])
    }

    fn metres_north_or_south(self, other: Self) -> f64 {
        EARTH_RADIUS_METRES * (other.latitude * RADIANS_PER_DEGREE - self.latitude * RADIANS_PER_DEGREE).abs()
    }

    /// By the haversine formula.
    pub fn metres_to(self, other: Self) -> f64 {
        let across = sin((other.longitude * RADIANS_PER_DEGREE - self.longitude * RADIANS_PER_DEGREE) / 2.0);
        if across == 0.0 {
            return self.metres_north_or_south(other);
        }
        let (from, to) = (self.latitude * RADIANS_PER_DEGREE, other.latitude * RADIANS_PER_DEGREE);
        let along = sin((to - from) / 2.0);
        2.0 * EARTH_RADIUS_METRES * asin(sqrt(along * along + cos(from) * cos(to) * across * across))
    }
}

/// In the search's unit.
#[derive(Clone)]
pub enum Shape {
    Circle {
        radius: f64,
    },
    Box {
        width: f64,
        height: f64,
    },
    /// Its edges are straight in longitude and latitude.
    Polygon(Vec<Place>),
}

/// Where the sum of the directions from the Earth's centre points.
pub fn centroid(corners: &[Place]) -> Place {
    let [x, y, z] = corners.iter().fold([0.0; 3], |[x, y, z], corner| {
        pavo_api::turn::step();
        let (longitude, latitude) = (corner.longitude * RADIANS_PER_DEGREE, corner.latitude * RADIANS_PER_DEGREE);
        [x + cos(latitude) * cos(longitude), y + cos(latitude) * sin(longitude), z + sin(latitude)]
    });
    Place { longitude: atan2(y, x) / RADIANS_PER_DEGREE, latitude: atan2(z, sqrt(x * x + y * y)) / RADIANS_PER_DEGREE }
}

/// Whether a line from the place to the east crosses an odd number of edges.
fn encloses(corners: &[Place], place: Place) -> bool {
    let edges = corners.iter().zip(corners.last().into_iter().chain(corners));
    let crosses = |(to, from): &(&Place, &Place)| {
        pavo_api::turn::spend(16);
        let rise = (from.longitude - to.longitude) * (place.latitude - to.latitude) / (from.latitude - to.latitude);
        (to.latitude > place.latitude) != (from.latitude > place.latitude) && place.longitude < rise + to.longitude
    };
    edges.filter(crosses).count() % 2 == 1
}

pub struct Area {
    pub centre: Place,
    pub shape: Shape,
    pub unit_metres: f64,
}

impl Area {
    /// The metres from the centre to a place that is inside.
    pub fn metres_to(&self, place: Place) -> Option<f64> {
        match self.shape {
            Shape::Circle { radius } => {
                Some(self.centre.metres_to(place)).filter(|&it| it <= radius * self.unit_metres)
            }
            Shape::Box { width, height } => {
                let abeam = Place { longitude: self.centre.longitude, ..place };
                let inside = place.metres_north_or_south(self.centre) <= height * self.unit_metres / 2.0
                    && place.metres_to(abeam) <= width * self.unit_metres / 2.0;
                inside.then(|| self.centre.metres_to(place))
            }
            Shape::Polygon(ref corners) => encloses(corners, place).then(|| self.centre.metres_to(place)),
        }
    }

    /// The area's west, east, south and north, and the metres from its centre to the farthest of those corners.
    fn extent(&self) -> ([f64; 4], f64) {
        let Place { longitude, latitude } = self.centre;
        let (across, along, reach) = match self.shape {
            Shape::Circle { radius } => (radius, radius, radius),
            Shape::Box { width, height } => {
                (width / 2.0, height / 2.0, sqrt(width * width / 4.0 + height * height / 4.0))
            }
            Shape::Polygon(ref corners) => {
                let widen = |[west, east, south, north]: [f64; 4], it: &Place| {
                    [west.min(it.longitude), east.max(it.longitude), south.min(it.latitude), north.max(it.latitude)]
                };
                let sides = corners.iter().fold([f64::MAX, f64::MIN, f64::MAX, f64::MIN], widen);
                let to = |corner: usize| Place { longitude: sides[corner % 2], latitude: sides[2 + corner / 2] };
                return (sides, (0..4).map(|corner| self.centre.metres_to(to(corner))).fold(0.0, f64::max));
            }
        };
        let rise = along * self.unit_metres / EARTH_RADIUS_METRES / RADIANS_PER_DEGREE;
        let poleward = if latitude < 0.0 { latitude - rise } else { latitude + rise };
        let run =
            across * self.unit_metres / EARTH_RADIUS_METRES / cos(poleward * RADIANS_PER_DEGREE) / RADIANS_PER_DEGREE;
        ([longitude - run, longitude + run, latitude - rise, latitude + rise], reach * self.unit_metres)
    }

    /// Ranges of scores that between them cover the area: its centre's cell, and those neighbours that it reaches.
    pub fn score_ranges(&self) -> impl Iterator<Item = Range<f64>> + use<> {
        const AROUND: [(i64, i64); 9] = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];
        let ([west, east, south, north], reach_metres) = self.extent();
        // A polygon's centre may be nearer a pole than any place, and a wide one may lie on the far side of the grid.
        let is_wide = matches!(self.shape, Shape::Polygon(_)) && (east - west > 90.0 || !self.centre.is_valid());
        let centre = if is_wide { Place::default() } else { self.centre };
        let mut cell =
            Cell::of(centre, if is_wide { 1 } else { bits_for(reach_metres, centre.latitude) }, LATITUDE_MAX);
        let falls_short = cell.beside(0, 1).latitudes().end < north
            || cell.beside(0, -1).latitudes().start > south
            || cell.beside(1, 0).longitudes().end < east
            || cell.beside(-1, 0).longitudes().start > west;
        if falls_short && cell.bits > 1 {
            cell = Cell::of(centre, cell.bits - 1, LATITUDE_MAX);
        }
        let reaches = |step: i64, edges: Range<f64>, low: f64, high: f64| {
            cell.bits < 2 || !((step < 0 && edges.start < low) || (step > 0 && edges.end > high))
        };
        let mut numbers = Vec::new();
        for (x, y) in AROUND {
            let number = cell.beside(x, y).number();
            let wanted = reaches(x, cell.longitudes(), west, east) && reaches(y, cell.latitudes(), south, north);
            if wanted && !numbers.contains(&number) {
                numbers.push(number);
            }
        }
        let shift = 2 * (BITS - cell.bits);
        numbers.into_iter().map(move |number| (number << shift) as f64..((number + 1) << shift) as f64)
    }
}

/// The finest grid whose cells are at least about as wide as `metres`. Cells narrow towards the poles.
fn bits_for(metres: f64, latitude: f64) -> u32 {
    let doublings = (0..64).take_while(|&times| metres * ((1u64 << times) as f64) < HALF_EQUATOR_METRES).count() as u32;
    doublings.saturating_sub(1 + u32::from(latitude.abs() > 66.0) + u32::from(latitude.abs() > 80.0)).clamp(1, BITS)
}
