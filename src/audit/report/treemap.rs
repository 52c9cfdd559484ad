//! Lays weights out as rectangles that are nearly square (Bruls, Huizing and van Wijk, 2000).

#[derive(Clone, Copy, Debug)]
pub(super) struct Rectangle {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

/// One rectangle for each weight. They must be above zero, and are best given largest first.
pub(super) fn squarify(weights: &[f64], mut free: Rectangle) -> Vec<Rectangle> {
    let scale = free.width * free.height / weights.iter().sum::<f64>();
    let areas: Vec<f64> = weights.iter().map(|weight| weight * scale).collect();
    let (mut rest, mut tiles) = (&areas[..], Vec::new());
    while !rest.is_empty() {
        let side = free.width.min(free.height).max(f64::EPSILON);
        let thickness = |row: &[f64]| row.iter().sum::<f64>() / side;
        let worst_aspect = |row: &[f64]| {
            let square = thickness(row).powi(2);
            row.iter().map(|area| (square / area).max(area / square)).fold(0.0, f64::max)
        };
        let gets_worse = |&count: &usize| worst_aspect(&rest[..=count]) > worst_aspect(&rest[..count]);
        let row;
        (row, rest) = rest.split_at((1..rest.len()).find(gets_worse).unwrap_or(rest.len()));
        let (thickness, is_column, mut along) = (thickness(row), free.width >= free.height, 0.0);
        for length in row.iter().map(|area| area / thickness) {
            tiles.push(match is_column {
                true => Rectangle { y: free.y + along, width: thickness, height: length, ..free },
                false => Rectangle { x: free.x + along, width: length, height: thickness, ..free },
            });
            along += length;
        }
        free = match is_column {
            true => Rectangle { x: free.x + thickness, width: free.width - thickness, ..free },
            false => Rectangle { y: free.y + thickness, height: free.height - thickness, ..free },
        };
    }
    tiles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_have_their_share_of_the_area_and_do_not_overlap() {
        let weights = [6.0, 6.0, 4.0, 3.0, 2.0, 2.0, 1.0];
        let tiles = squarify(&weights, Rectangle { x: 0.0, y: 0.0, width: 6.0, height: 4.0 });
        let overlap = |a: f64, a_size: f64, b: f64, b_size: f64| (a + a_size).min(b + b_size) - a.max(b) > 1e-9;
        for (at, a) in tiles.iter().enumerate() {
            assert!((a.width * a.height - weights[at]).abs() < 1e-9);
            assert!(a.x + a.width < 6.0 + 1e-9 && a.y + a.height < 4.0 + 1e-9);
            assert!(
                !tiles[..at]
                    .iter()
                    .any(|b| overlap(a.x, a.width, b.x, b.width) && overlap(a.y, a.height, b.y, b.height))
            );
        }
    }
}
