//! The wait-for graph as one column of boxes, for a narrow screen. Arrows between neighbours run
//! straight. Others pass the boxes in lanes: those that lead up on the right, the rest on the left.

pub struct Column {
    /// How many lanes there are on the left and on the right.
    pub lanes: [usize; 2],
}

pub struct Link {
    /// For the style sheet.
    pub shape: &'static str,
    /// The slots of its upper and of its lower box.
    pub span: (usize, usize),
    /// From 1 beside the boxes, outwards. A straight arrow has 0.
    pub lane: usize,
}

impl Column {
    /// Gives a link for each arrow from one slot to another.
    pub fn new(arrows: &[(usize, usize)]) -> (Self, Vec<Link>) {
        let mut links = Vec::from_iter(arrows.iter().map(|&(from, to)| Link {
            shape: match (from.abs_diff(to), to < from) {
                (0, _) => "bypass own down",
                (1, true) => "step up",
                (1, false) => "step down",
                (_, true) => "bypass up",
                (_, false) => "bypass down",
            },
            span: (from.min(to), from.max(to)),
            lane: 0,
        }));
        let length = |index: usize| arrows[index].0.abs_diff(arrows[index].1);
        let mut passing = Vec::from_iter((0..arrows.len()).filter(|&index| length(index) != 1));
        // Short arrows lie inside long ones, and so do not cross them.
        passing.sort_by_key(|&index| length(index));
        let mut sides = [Vec::<Vec<(usize, usize)>>::new(), Vec::new()];
        for index in passing {
            let ((from, to), span) = (arrows[index], links[index].span);
            let lanes = &mut sides[usize::from(to < from)];
            let is_clear = |other: &(usize, usize)| other.1 < span.0 || span.1 < other.0;
            let free = lanes.iter().position(|lane| lane.iter().all(is_clear));
            let lane = free.unwrap_or_else(|| {
                lanes.push(Vec::new());
                lanes.len() - 1
            });
            lanes[lane].push(span);
            links[index].lane = lane + 1;
        }
        let lanes = sides.map(|lanes| lanes.len());
        (Self { lanes }, links)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrows_share_a_lane_only_where_they_pass_different_boxes() {
        let (column, links) = Column::new(&[(5, 0), (2, 0), (5, 3), (1, 0), (0, 5), (4, 4)]);
        let lanes = Vec::from_iter(links.iter().map(|link| link.lane));
        assert_eq!((column.lanes, lanes), ([2, 2], vec![2, 1, 1, 0, 2, 1]));
    }
}
