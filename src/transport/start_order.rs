//! The order in which the I/O thread starts what it has been given.

use std::collections::VecDeque;

/// Urgent requests and the rest take turns, so a fresh event waits behind no backlog or job, and those are not starved.
pub struct StartOrder<T> {
    /// By whether they are urgent.
    lines: [VecDeque<T>; 2],
    is_turn_of_urgent: bool,
}

impl<T> StartOrder<T> {
    pub fn new() -> Self {
        Self { lines: Default::default(), is_turn_of_urgent: true }
    }

    pub fn join(&mut self, request: T, is_urgent: bool) {
        self.lines[usize::from(is_urgent)].push_back(request);
    }

    pub fn is_empty(&self) -> bool {
        self.lines.iter().all(VecDeque::is_empty)
    }
}

impl<T> Iterator for StartOrder<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        [self.is_turn_of_urgent, !self.is_turn_of_urgent].into_iter().find_map(|is_urgent| {
            let request = self.lines[usize::from(is_urgent)].pop_front()?;
            self.is_turn_of_urgent = !is_urgent;
            Some(request)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_keeps_its_order_and_waits_for_one_of_the_other_at_most() {
        let mut order = StartOrder::new();
        (1..=5).for_each(|number| order.join(number, false));
        assert_eq!(order.next(), Some(1));
        [10, 20].into_iter().for_each(|number| order.join(number, true));
        assert_eq!(order.by_ref().collect::<Vec<_>>(), [10, 2, 20, 3, 4, 5]);
        assert!(order.is_empty());
    }
}
